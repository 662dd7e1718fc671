import socket
import threading
from types import SimpleNamespace

import httpx
import openai
import pytest
import uvicorn

from hmaw.serving import create_app


@pytest.fixture
def served():
    """Serve a team on a loopback port. `ask` goes through OpenAI's own client, and `http` is a plain one."""
    running = []

    def start(team, **options):
        listener = socket.create_server(("127.0.0.1", 0))
        server = uvicorn.Server(uvicorn.Config(create_app(team, **options), log_config=None))
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        client = openai.OpenAI(base_url=f"{url}/v1", api_key=options.get("api_key", "unused"), max_retries=0)
        http = httpx.Client(base_url=url, timeout=30)
        running.append((server, thread, client, http))

        def ask(said="Why?", **more):
            messages = [{"role": "user", "content": said}] if isinstance(said, str) else said
            return client.chat.completions.create(model="any", messages=messages, **more)

        return SimpleNamespace(client=client, http=http, ask=ask, held=lambda: http.get("/health").json()["requests"])

    yield start
    for server, thread, *clients in running:
        for client in clients:
            client.close()
        server.should_exit = True
        thread.join(30)
