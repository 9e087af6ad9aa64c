"""A server's /metrics page, asked for again and again."""

import aiohttp

from tunelab.client.complaints import quoted
from tunelab.errors import EndpointError

_LARGEST_PAGE = 2**24  # bytes; one engine's takes 60,000


class MetricsPage:
    def __init__(self, session: aiohttp.ClientSession, base: str, timeout_s: float) -> None:
        self.url = f"{base}/metrics"
        self._session, self._timeout_s = session, timeout_s

    async def read(self) -> tuple[int, str]:
        """The HTTP status and the text."""
        timeout, page = aiohttp.ClientTimeout(total=self._timeout_s), bytearray()
        try:
            async with self._session.get(self.url, timeout=timeout, allow_redirects=False) as reply:
                async for chunk in reply.content.iter_any():
                    page += chunk
                    if len(page) > _LARGEST_PAGE:
                        raise EndpointError(f"{self.url} sends over {_LARGEST_PAGE // 2**20} MiB.")
        except (aiohttp.ClientError, TimeoutError, UnicodeError) as error:
            reason = quoted(str(error)) or f"no answer in {self._timeout_s} s"
            raise EndpointError(f"Cannot read {self.url}: {reason}") from None
        moved = reply.headers.get("Location", "").endswith("/metrics/")
        if moved and not self.url.endswith("/"):  # FastAPI mounts the page there
            self.url += "/"
            return await self.read()
        return reply.status, page.decode(errors="replace")
