"""Weighing apps, libraries and bundles. Imports no framework."""
