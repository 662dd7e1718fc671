"""The models, teams, data, metrics, optimisers and studies that the flags ask for."""
