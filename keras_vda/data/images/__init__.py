"""Reading images: from a file of any format to a square of 8-bit sRGB pixels."""
