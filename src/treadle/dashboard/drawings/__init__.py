"""The geometry of the pictures. Templates turn it into SVG."""
