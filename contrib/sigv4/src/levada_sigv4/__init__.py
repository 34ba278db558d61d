"""AWS Signature Version 4 for Levada's REST steps."""
