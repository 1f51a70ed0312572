"""Watching. A playback moves, a player paces it, and the web page, the window or a video shows it."""
