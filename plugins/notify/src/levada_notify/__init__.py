"""Sends Levada's alerts to webhooks and mailboxes."""
