"""Conversations: their messages in any form, with tool calls and attachments."""
