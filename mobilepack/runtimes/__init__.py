"""Pinned runtime environments, the worker that runs in them, and reduced runtime builds."""
