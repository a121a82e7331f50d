"""Arms of a study that share no batch, as cases and controls do: which of their differences are more than chance."""
