"""Exports Levada's runs as OpenTelemetry traces and metrics."""
