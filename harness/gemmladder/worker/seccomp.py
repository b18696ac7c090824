"""Takes away the system calls with which untrusted code could reach past its own files."""

import ctypes
import errno
import os
import socket
import tempfile
from typing import NamedTuple

LIBRARY = "libseccomp.so.2"

_ALLOW, _ERRNO = 0x7FFF0000, 0x50000
_ALL_THREADS = 4
_NOT_EQUAL, _MASKED_EQUAL = 1, 7
_CLONE_THREAD = 0x10000
_LOW_HALF = 0xFFFFFFFF  # the kernel ignores the rest of an `int` argument
_LINKERS_MODE = 0o755

_REACH_OTHER_PROCESSES = """
    kill tkill rt_sigqueueinfo rt_tgsigqueueinfo pidfd_open pidfd_send_signal pidfd_getfd ptrace
    process_vm_readv process_vm_writev process_madvise migrate_pages move_pages setpriority
    ioprio_set sched_setaffinity sched_setscheduler sched_setparam sched_setattr shmget shmat shmctl
    semget semop semtimedop semctl msgget msgsnd msgrcv msgctl mq_open mq_unlink keyctl add_key
    request_key
"""
_REACH_SERVERS = "connect sendto sendmsg sendmmsg"  # those on Unix sockets too
_ESCAPE = "setsid setpgid unshare setns io_uring_setup"
# Landlock does not guard a file's owner, attributes, mode or dates, nor at first its length.
_ALTER_FILES = """
    truncate chown fchown lchown fchownat setxattr lsetxattr fsetxattr setxattrat removexattr
    lremovexattr fremovexattr removexattrat utime utimes futimesat utimensat
"""
_MODE_ARGUMENT = {"chmod": 1, "fchmod": 1, "fchmodat": 2, "fchmodat2": 2}
# With these a descriptor sends signals to any process: F_SETOWN, F_SETOWN_EX, FIOSETOWN, SIOCSPGRP.
_SET_OWNER = {"fcntl": (8, 15), "ioctl": (0x8901, 0x8902)}
_START_PROCESSES = "fork vfork execve execveat"
_NEWER_THAN_LIBSECCOMP = {"fchmodat2": 452, "setxattrat": 463, "removexattrat": 466}


class _When(NamedTuple):
    argument: int
    operator: int
    first: int
    second: int = 0


class _Comparison(ctypes.Structure):
    _fields_ = (
        ("argument", ctypes.c_uint),
        ("operator", ctypes.c_int),
        ("first", ctypes.c_uint64),
        ("second", ctypes.c_uint64),
    )


class _Filter:
    def __init__(self) -> None:
        self._library = ctypes.CDLL(LIBRARY)
        self._library.seccomp_init.restype = ctypes.c_void_p
        self._rules = ctypes.c_void_p(self._library.seccomp_init(_ALLOW))

    def forbid(self, names: str, when: _When | None = None, error: int = errno.EPERM) -> None:
        """With an `error` of 0, the calls do nothing and report success."""
        comparison = ctypes.byref(_Comparison(*when)) if when else None
        count = 1 if when else 0
        for name in names.split():
            number = _NEWER_THAN_LIBSECCOMP.get(name)
            number = number or self._library.seccomp_syscall_resolve_name(name.encode())
            if number >= 0:  # Arm lacks some of the older calls
                add = self._library.seccomp_rule_add_array
                self._checked(add(self._rules, _ERRNO | error, number, count, comparison))

    def load(self) -> None:
        self._checked(self._library.seccomp_attr_set(self._rules, _ALL_THREADS, 1))
        self._checked(self._library.seccomp_load(self._rules))

    def exported(self) -> bytes:
        with tempfile.TemporaryFile() as file:
            self._checked(self._library.seccomp_export_bpf(self._rules, file.fileno()))
            file.seek(0)
            return file.read()

    def _checked(self, result: int) -> None:
        if result:
            raise OSError(-result, f"seccomp: {os.strerror(-result)}")


def filter_system_calls(is_tool: bool) -> None:
    _rules(is_tool, os.getpid()).load()


def workers_filter() -> bytes:
    """A worker's filter as BPF, for a C program to load. It can then signal no thread at all."""
    return _rules(is_tool=False, own_process=0).exported()


def _rules(is_tool: bool, own_process: int) -> _Filter:
    """A worker may start only threads. A compiler may also start processes, and link a program."""
    rules = _Filter()
    for names in (_REACH_OTHER_PROCESSES, _REACH_SERVERS, _ESCAPE, _ALTER_FILES):
        rules.forbid(names)
    # It could take a whole disk between two looks at the scratch folder. libc then writes instead.
    rules.forbid("fallocate", error=errno.EOPNOTSUPP)
    rules.forbid("socket", _When(0, _NOT_EQUAL, socket.AF_UNIX))  # CUDA's driver opens one
    rules.forbid("tgkill", _When(0, _NOT_EQUAL, own_process))
    rules.forbid("prlimit64", _When(0, _NOT_EQUAL, 0))
    for name, commands in _SET_OWNER.items():
        for command in commands:
            rules.forbid(name, _When(1, _MASKED_EQUAL, _LOW_HALF, command))
    # Copying a file also sets its mode, and should not fail for that.
    for name, argument in _MODE_ARGUMENT.items():
        rules.forbid(name, _When(argument, _NOT_EQUAL, _LINKERS_MODE) if is_tool else None, error=0)
    if not is_tool:
        rules.forbid(_START_PROCESSES)
        rules.forbid("clone3", error=errno.ENOSYS)  # its flags are hidden, and libc tries clone
        rules.forbid("clone", _When(0, _MASKED_EQUAL, _CLONE_THREAD, 0))
    return rules
