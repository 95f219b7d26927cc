"""Progressive GAN (Karras et al., 2018)."""
