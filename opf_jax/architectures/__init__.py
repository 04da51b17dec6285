"""From a checkpoint to a model that the kernel can run. Each architecture has its own folder."""
