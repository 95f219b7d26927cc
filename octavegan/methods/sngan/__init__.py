"""The spectral-norm ResNet GAN, and with pretext tasks the self-supervised GANs."""
