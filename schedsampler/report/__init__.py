"""Results as tables, figures and a page. Nothing here measures anything."""
