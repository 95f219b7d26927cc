"""One image of any format and depth, to 8-bit sRGB pixels of the training size."""
