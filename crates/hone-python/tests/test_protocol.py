"""What a worker sends, and how it notices that a kernel has tampered with it."""

import os
import socket
import tempfile
import unittest
from unittest import mock

import torch
from hone_host import clocks, faults
from hone_host.channel import Channel
from hone_host.seal import watch_host


class ChannelTest(unittest.TestCase):
    def test_messages_are_split_at_newlines_and_keep_their_descriptors(self) -> None:
        ours, theirs = socket.socketpair()
        channel = Channel(ours.detach())
        self.addCleanup(channel.close)
        with theirs, tempfile.TemporaryFile() as file:
            socket.send_fds(theirs, [b'{"do": "open"}\n{"do":'], [file.fileno()])
            theirs.sendall(b' "run"}\n')
            self.assertEqual(channel.receive(), {"do": "open"})
            with open(channel.take_descriptor(), "rb") as received:
                self.assertTrue(os.path.sameopenfile(received.fileno(), file.fileno()))
            self.assertEqual(channel.receive(), {"do": "run"})
        self.assertIsNone(channel.receive())


class ReplyTest(unittest.TestCase):
    def test_a_build_error_is_known_by_its_class_and_not_by_its_text(self) -> None:
        class CompilationError(Exception):
            pass

        rejection = faults.reply(CompilationError("no"))["Rejected"]
        self.assertEqual(rejection, {"failure": "build_failed", "reason": "CompilationError: no"})
        self.assertEqual(list(faults.reply(RuntimeError("CompilationError"))), ["Err"])

    def test_a_missing_package_gets_a_hint(self) -> None:
        reply = faults.reply(ModuleNotFoundError("missing", name="flash_attn.ops"))
        self.assertIn("install `flash_attn`", reply["Err"]["hint"])

    def test_running_out_of_gpu_memory_says_how_much_the_worker_had(self) -> None:
        with mock.patch.multiple(
            torch.cuda,
            is_initialized=lambda: True,
            mem_get_info=lambda: (1, 100),
            memory_reserved=lambda: 7,
        ):
            reply = faults.reply(RuntimeError("CUBLAS_STATUS_ALLOC_FAILED"))["OutOfMemory"]
        self.assertEqual([reply["available"], reply["total"]], [8, 100])
        self.assertIn("CUBLAS_STATUS_ALLOC_FAILED", reply["error"]["message"])

    def test_running_out_of_gpu_memory_inside_a_compiler_is_no_failed_build(self) -> None:
        error = type("InductorError", (Exception,), {})()
        self.assertEqual(faults.reply(error)["Rejected"]["failure"], "build_failed")
        error.__context__ = RuntimeError("CUDA error: out of memory")
        with mock.patch.multiple(
            torch.cuda,
            is_initialized=lambda: True,
            mem_get_info=lambda: (1 << 30, 1 << 36),
            memory_reserved=lambda: 0,
        ):
            self.assertIn("OutOfMemory", faults.reply(error))


class TamperingTest(unittest.TestCase):
    def test_a_replaced_function_or_method_is_named(self) -> None:
        replaced_function = watch_host()
        self.assertIsNone(replaced_function())
        with mock.patch.object(clocks, "perf_counter", lambda: 0.0):
            self.assertEqual(replaced_function(), "hone_host.clocks.perf_counter")
        with mock.patch.object(clocks.CpuClock, "time", lambda _: None):
            self.assertEqual(replaced_function(), "CpuClock.time")

    def test_new_code_inside_the_same_function_is_noticed(self) -> None:
        replaced_function = watch_host()
        self.addCleanup(setattr, clocks.eagerly, "__code__", clocks.eagerly.__code__)
        clocks.eagerly.__code__ = (lambda steps: dict).__code__
        self.assertEqual(replaced_function(), "hone_host.clocks.eagerly")
