"""The default recipe: a StyleGAN2-like G on a fitted base, before a projected discriminator."""
