"""The gRPC service, with standard health and reflection.

It runs on grpc.aio, where streams that wait for their trainers hold no thread and cannot starve the health check.
"""

import asyncio
import os
import threading
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import grpc
import numpy as np
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from graphfeed_common.address import Address
from graphfeed_protos import batch_wire
from graphfeed_protos import graphfeed_pb2 as pb
from graphfeed_protos.methods import LAYOUT_BYTES, SERVICE, UNARY_METHODS, WORK_METADATA

from ..native import address_of
from . import background
from .core import Core, as_refusal
from .feed import PlannedFeed
from .sockets import IDLE_SECONDS, MOST_IDLE_CONNECTIONS, descriptor_limit

_GROUP_BYTES, _LARGEST_GROUP = 4 << 20, 32
_LONGEST_STREAM_SECONDS = 365 * 86400
_UNBIND_SECONDS = 0.1
_HEARTBEAT = pb.StreamReply().SerializeToString()


class GrpcServer:
    def __init__(self, core: Core, address: Address) -> None:
        self._core, self._address = core, address
        self._server: Any = None
        self._health: Any = None
        self._retiring: set[asyncio.Future[None]] = set()
        self._pool = ThreadPoolExecutor(min(len(os.sched_getaffinity(0)), 32), "graphfeed-grpc")
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, daemon=True, name="graphfeed-grpc").start()
        self._run(self._start_health())

    def listen(self) -> None:
        """Again if the socket was deleted. Open streams go on."""
        self._run(self._start())

    def report_ready(self) -> None:
        self._run(self._set_health(health_pb2.HealthCheckResponse.SERVING))

    def _run(self, work: Any) -> None:
        asyncio.run_coroutine_threadsafe(work, self._loop).result()

    async def _start_health(self) -> None:
        self._health = health.aio.HealthServicer()
        await self._set_health(health_pb2.HealthCheckResponse.NOT_SERVING)

    async def _start(self) -> None:
        if self._server:  # first, because gRPC removes whatever is at its path when it stops
            self._retiring.add(stopping := asyncio.ensure_future(self._server.stop(_LONGEST_STREAM_SECONDS)))
            stopping.add_done_callback(self._retiring.discard)
            await asyncio.wait([stopping], timeout=_UNBIND_SECONDS)
        limits = self._core.streams.limits
        self._server = grpc.aio.server(
            options=[
                ("grpc.max_receive_message_length", min(limits.request_bytes, 2**31 - 1)),
                ("grpc.http2.max_ping_strikes", 0),  # clients may ping as often as they like
                ("grpc.server_handshake_timeout_ms", IDLE_SECONDS * 1000),
                ("grpc.max_connection_idle_ms", IDLE_SECONDS * 1000),
                (
                    "grpc.max_allowed_incoming_connections",
                    min(limits.streams + MOST_IDLE_CONNECTIONS, descriptor_limit() // 2),
                ),
            ]
        )
        handlers = {
            name: grpc.unary_unary_rpc_method_handler(
                self._unary(name), method.request.FromString, method.reply.SerializeToString
            )
            for name, method in UNARY_METHODS.items()
        }
        handlers["Stream"] = grpc.unary_stream_rpc_method_handler(self._stream, pb.StreamRequest.FromString)
        self._server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(SERVICE, handlers)])
        health_pb2_grpc.add_HealthServicer_to_server(self._health, self._server)
        reflection.enable_server_reflection([SERVICE, health.SERVICE_NAME, reflection.SERVICE_NAME], self._server)
        self._server.add_insecure_port(self._address.grpc_target)
        await self._server.start()

    async def _set_health(self, status: Any) -> None:
        for service in ("", SERVICE):
            await self._health.set(service, status)

    def _unary(self, method: str) -> Callable[[Any, Any], Awaitable[Any]]:
        async def handle(request: Any, context: Any) -> Any:
            try:
                return await asyncio.wrap_future(background.start(lambda: self._core.answer(method, request)))
            except Exception as error:
                await _abort(context, error)

        return handle

    async def _stream(self, request: pb.StreamRequest, context: Any) -> None:
        async def slowly(future: "Future[Any]") -> Any:
            waiting = asyncio.wrap_future(future)
            while not (await asyncio.wait([waiting], timeout=background.HEARTBEAT_SECONDS))[0]:
                await context.write(_HEARTBEAT)
            return waiting.result()

        core = self._core
        try:
            dataset = core.dataset_for(request)
            with core.streams.open(dataset.name, "grpc", request) as stream:
                feed = await slowly(background.start(lambda: core.feed(dataset, request)))
                await context.write(pb.StreamReply(header=feed.header).SerializeToString())
                slots = np.empty((1, 0), np.uint8)
                while not feed.is_idle:
                    while planning := feed.plan_ready():
                        await slowly(planning)
                    arguments = feed, slots, request.takes_groups
                    sizes, messages = await self._loop.run_in_executor(self._pool, _collate, *arguments)
                    if not sizes:
                        room = await self._loop.run_in_executor(self._pool, feed.room_needed) * 5 // 4 // 64 * 64 + 64
                        # Small batches go a few at a time: the trip to the pool costs more than one of them.
                        count = max(1, min(core.streams.limits.spare(_GROUP_BYTES) // room, _LARGEST_GROUP))
                        core.streams.reserve(stream, count * room)
                        slots = np.zeros((count, room), np.uint8)
                        continue
                    for message in messages:
                        stream.begin_wait()
                        await context.write(message)
                        stream.end_wait()
                    stream.sent(feed.epoch, feed.step, len(sizes), sum(sizes))
        except (grpc.aio.BaseError, grpc.aio.InternalError, asyncio.InvalidStateError):
            pass  # the client has gone
        except Exception as error:
            await _abort(context, error)


def _collate(feed: PlannedFeed, slots: np.ndarray, as_group: bool) -> tuple[list[int], Iterator[bytes]]:
    """Their sizes and messages. Holds `slots` while the kernel writes to them, even if the stream is cancelled."""
    first, room = address_of(slots), slots.shape[1]
    layouts = feed.write([first + slot * room for slot in range(len(slots))], room)
    batches = [
        batch_wire.Batch(feed.epoch, step, layout, slot[: layout[LAYOUT_BYTES]])
        for step, (slot, layout) in enumerate(zip(slots, layouts), feed.step - len(layouts))
    ]
    messages = batch_wire.as_group(batches, feed.header.arrays) if as_group else batch_wire.as_parts(batches)
    return [len(batch.buffer) for batch in batches], messages


async def _abort(context: Any, error: Exception) -> None:
    refusal = as_refusal(error)
    work = ((WORK_METADATA, str(getattr(refusal, "work", 0))),)
    text = str(refusal).encode(errors="replace")[:2000].decode(errors="ignore")  # it travels escaped, in an 8 kB header
    await context.abort(grpc.StatusCode[refusal.code], text, work)
