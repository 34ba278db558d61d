"""GraphQL Relay paging for Levada's REST reader."""
