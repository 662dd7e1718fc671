"""What an agent is sent: its instructions, notes, demonstrations and inputs."""
