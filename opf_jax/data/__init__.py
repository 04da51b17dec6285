"""What users bring besides models: episodes, latents, banks, returns and costs."""
