"""Reading and writing bundle folders."""
