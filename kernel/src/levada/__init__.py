"""Levada's kernel. Plugins import what they need from its modules, `levada.contract` first."""
