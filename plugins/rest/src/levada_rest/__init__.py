"""REST reader, writer, paginators and auth for Levada."""
