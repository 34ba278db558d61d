"""An SSH server on loopback, whose SFTP subsystem serves one folder."""

import os
import socket
import threading
from contextlib import contextmanager, suppress
from functools import cache, wraps

import paramiko
from paramiko import SFTPAttributes, SFTPServer

from levada_sftp import storage


@cache
def key(owner):
    return paramiko.ECDSAKey.generate()


def _answering(method):
    @wraps(method)
    def answer(self, *arguments):
        self.server.before(method.__name__)
        try:
            result = method(self, *arguments)
        except OSError as error:
            return SFTPServer.convert_errno(error.errno)
        self.server.before(f"reply to {method.__name__}")
        return paramiko.SFTP_OK if result is None else result

    return answer


class _Handle(paramiko.SFTPHandle):
    def __init__(self, files, file):
        super().__init__()
        self.server, self.readfile, self.writefile = files.server, file, file

    @_answering
    def read(self, offset, length):
        return super().read(offset, length)

    @_answering
    def write(self, offset, data):
        return super().write(offset, data)

    def stat(self):
        return SFTPAttributes.from_stat(os.fstat(self.readfile.fileno()))


class _Files(paramiko.SFTPServerInterface):
    def __init__(self, server):
        self.server = server

    def _local(self, path):
        return self.server.root / path.lstrip("/")

    def canonicalize(self, path):
        return "/" + os.path.relpath(self._local(path).resolve(), self.server.root.resolve())

    @_answering
    def list_folder(self, path):
        children = self._local(path).iterdir()
        return [SFTPAttributes.from_stat(child.lstat(), child.name) for child in children]

    @_answering
    def stat(self, path):
        return SFTPAttributes.from_stat(self._local(path).stat())

    @_answering
    def open(self, path, flags, attributes):
        return _Handle(self, self._local(path).open("wb" if flags & os.O_WRONLY else "rb"))

    @_answering
    def remove(self, path):
        self._local(path).unlink()

    @_answering
    def rename(self, old, new):
        os.link(self._local(old), self._local(new))  # As OpenSSH does, to refuse a taken name.
        self._local(old).unlink()

    @_answering
    def posix_rename(self, old, new):
        self._local(old).replace(self._local(new))

    @_answering
    def mkdir(self, path, attributes):
        self._local(path).mkdir()

    @_answering
    def chattr(self, path, attributes):
        self._local(path).chmod(attributes.st_mode)


class Server(paramiko.ServerInterface):
    """`faults` maps an operation, or "reply to" one, to what happens just before it."""

    def __init__(self, root, port):
        self.root, self.port, self.password = root, port, "right-password"
        self.logins, self.faults, self.transports = [], {}, []

    def url(self, name):
        return f"sftp://ann@127.0.0.1:{self.port}/{name}"

    @property
    def options(self):
        return {"password": self.password, "host_key": key("server").fingerprint}

    def before(self, operation):
        self.faults.get(operation, lambda: None)()

    def hang_up(self):
        for transport in self.transports:
            transport.close()

    def get_allowed_auths(self, username):
        return "password,publickey"

    def check_auth_password(self, username, password):
        return self._let_in(username, password == self.password)

    def check_auth_publickey(self, username, given):
        return self._let_in(username, given == key("ann"))

    def _let_in(self, username, right):
        self.logins.append(username)
        return paramiko.AUTH_SUCCESSFUL if right and username == "ann" else paramiko.AUTH_FAILED

    def check_channel_request(self, kind, channel):
        return paramiko.OPEN_SUCCEEDED


@contextmanager
def serving(root):
    storage.TICK_SECONDS = 0  # Or each read of a new file would wait.
    root.mkdir(exist_ok=True)
    listener = socket.create_server(("127.0.0.1", 0))
    server = Server(root, listener.getsockname()[1])

    def accept():
        with suppress(OSError):
            while True:
                connection, _ = listener.accept()
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                transport = paramiko.Transport(connection)
                transport.add_server_key(key("server"))
                transport.set_subsystem_handler("sftp", SFTPServer, _Files)
                server.transports.append(transport)
                transport.start_server(threading.Event(), server)

    threading.Thread(target=accept, daemon=True).start()
    with listener:
        try:
            yield server
        finally:
            server.hang_up()
            with suppress(OSError):
                listener.shutdown(socket.SHUT_RDWR)
