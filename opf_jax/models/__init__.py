"""Run a JAX model, a Torch model or a latents file, and give its readings to the kernel."""
