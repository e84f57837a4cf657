"""Stand-ins for vLLM's and SGLang's servers, which answer a router as their flags would have it."""

import asyncio
import json
import zlib
from collections import defaultdict


def flag(argv, name, default=None):
    return argv[argv.index(name) + 1] if name in argv else default


async def read_message(reader):
    """An HTTP message's first line, headers and body. A body of no stated length is left unread."""
    first, *lines = (await reader.readuntil(b"\r\n\r\n")).decode().strip().split("\r\n")
    headers = {name.lower(): value for name, _, value in (line.partition(": ") for line in lines)}
    return first, headers, await reader.readexactly(int(headers.get("content-length", 0)))


class MockServer:
    """One replica. A request's last message starts with its id and the seconds that it takes."""

    def __init__(self, command, argv, prefill_seconds, served):
        self._command, self._argv, self._prefill_seconds = command, argv, prefill_seconds
        self._ranks = int(flag(argv, "--data-parallel-size") or flag(argv, "--attn-dp-size", 1))
        self._served, self._turn, self._prefilling = served, 0, defaultdict(asyncio.Lock)

    async def start(self):
        host, port = flag(self._argv, "--host"), int(flag(self._argv, "--port"))
        return await asyncio.start_server(self._connection, host, port, backlog=1024)

    async def _connection(self, reader, writer):
        try:
            while True:
                first, headers, body = await read_message(reader)
                if not first.endswith("HTTP/1.1"):
                    # SGLang's router first tries gRPC.
                    raise ConnectionError
                request = json.loads(body or "{}")
                status, answer = await self._answer(first.split()[1], headers, request)
                text, kind = json.dumps(answer), "application/json"
                if request.get("stream") and "choices" in answer:
                    text, kind = f"data: {text}\n\ndata: [DONE]\n\n", "text/event-stream"
                head = f"HTTP/1.1 {status} -\r\ncontent-type: {kind}\r\ncontent-length: {len(text)}"
                writer.write(f"{head}\r\n\r\n{text}".encode())
        except (asyncio.IncompleteReadError, asyncio.CancelledError, ConnectionError):
            writer.close()

    async def _answer(self, path, headers, request):
        is_vllm = self._command.engine == "vllm"
        if path == "/v1/chat/completions":
            return await self._chat(headers if is_vllm else {}, request)
        if path == "/v1/chat/completions/render" and is_vllm:
            if "--enable-scale-out" not in self._argv:
                return 403, {"error": {"message": "Scale-out endpoints are disabled."}}
            words = (word for message in request["messages"] for word in message["content"].split())
            return 200, {"token_ids": [zlib.crc32(word.encode()) % 100_000 for word in words]}
        if path == "/v1/models":
            return 200, {"object": "list", "data": [{"id": "model", "object": "model"}]}
        if path.endswith(("server_info", "model_info")) and not is_vllm:
            # Under --attn-dp-size, SGLang's dp_size stays 1.
            return 200, {"model_path": "model", "served_model_name": "model", "dp_size": 1}
        return (200 if path.startswith("/health") else 404), {}

    async def _chat(self, headers, request):
        # With no header, the engine spreads requests over its ranks blind to their prefixes.
        self._turn += 1
        rank = int(headers.get("x-data-parallel-rank", self._turn % self._ranks))
        if rank >= self._ranks:
            return 400, {"error": {"message": f"There is no rank {rank}."}}
        name, seconds, _ = request["messages"][-1]["content"].split(maxsplit=2)
        role = self._command.role
        if role != "decode":
            self._served[name] = (self._command.pool, self._command.replica, rank)
        if role == "prefill":
            async with self._prefilling[rank]:
                await asyncio.sleep(self._prefill_seconds)
        else:
            await asyncio.sleep(float(seconds))
        message = {"role": "assistant", "content": "ok"}
        answer = {"choices": [{"index": 0, "message": message, "finish_reason": "stop"}]}
        blocks = {"do_remote_prefill": True, "remote_engine_id": "e", "remote_block_ids": [0]}
        return 200, answer | ({"kv_transfer_params": blocks} if role == "prefill" else {})
