"""Reading parts of large files where they lie: inside a zip, without loading or running them."""
