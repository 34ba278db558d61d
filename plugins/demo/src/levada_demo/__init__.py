"""A bundled API that shows Levada's main job."""
