"""For the row `python`: does the work that each line of stdin names, and prints its duration."""

import asyncio
import sys
import time

from space_client import AsyncClient, Client


async def serve(session_id: str) -> None:
    with Client() as client:
        async with AsyncClient() as async_client:
            session = client.session(session_id)
            async_session = await async_client.session(session_id)
            for line in sys.stdin:
                work, _, path = line.strip().partition(" ")
                start = time.perf_counter()
                match work:
                    case "run":
                        session.run(["true"], check=True)
                    case "await":
                        await async_session.run(["true"], check=True)
                    case "upload":
                        session.upload(path, "/copy")
                    case "download":
                        session.download("/original", path)
                    case _:
                        raise ValueError(f"no such work: {work}")
                print(time.perf_counter() - start, flush=True)


asyncio.run(serve(sys.argv[1]))
