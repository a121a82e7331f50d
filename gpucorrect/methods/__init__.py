"""The methods, on plain arrays, written once against the backend protocol."""
