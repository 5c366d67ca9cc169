"""Real PostgreSQL and S3 servers on loopback, installed if they are missing.

    with Storage() as storage:
        Server(folder, provider, **storage.new_site())

`prefix` runs the servers elsewhere, such as `("nsenter", "--net=PATH")`, and `host` is where they listen there.
The prefix must replace itself with the command. Nothing here connects to a server except through the prefix.
"""

import json
import os
import re
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from tests.support.client import eventually
from tests.testbed import debian
from tests.testbed.programs import program

BUCKET = "fumehood"
_ENVIRONMENT = {"PATH": os.environ["PATH"], "LANG": "C.UTF-8"}


def free_ports(count):
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


def _from_debian(package, pattern):
    """The newest program that matches, installed if there is none."""

    def found():
        return sorted(Path("/usr").glob(pattern))

    debian.ensure(found, package)
    return found()[-1]


class _Service:
    def __init__(self, prefix=(), host="127.0.0.1"):
        self.prefix, self.host = list(prefix), host
        self.process = None
        self._install()

    def start(self):
        with (self.folder / "log").open("a") as log:
            self.process = subprocess.Popen(
                self.prefix + self._command(), cwd=self.folder, env=_ENVIRONMENT, stdout=log, stderr=log
            )
        eventually(lambda: self.process.poll() is not None or self._is_ready(), 120)
        assert self.process.poll() is None, (self.folder / "log").read_text()

    def stop(self):
        """As in a crash."""
        if self.process and self.process.poll() is None:
            self._signal(signal.SIGKILL)
            self.process.wait()

    @contextmanager
    def stopped(self):
        """Connections are refused."""
        self.stop()
        try:
            yield
        finally:
            self.start()

    @contextmanager
    def paused(self):
        """Connections stay open, and nothing answers."""
        self._signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self._signal(signal.SIGCONT)

    def _signal(self, number):
        pid = self.process.pid
        os.kill(pid, signal.SIGSTOP)  # So that it starts no child meanwhile.
        for stat in Path("/proc").glob("[0-9]*/stat"):
            with suppress(FileNotFoundError, ProcessLookupError):
                if int(stat.read_text().rpartition(")")[2].split()[1]) == pid:
                    os.kill(int(stat.parent.name), number)
        os.kill(pid, number)

    def _run(self, *command, **options):
        options = {"cwd": self.folder, "env": _ENVIRONMENT, "capture_output": True, "text": True} | options
        return subprocess.run([*self.prefix, *map(str, command)], timeout=120, **options)

    def __enter__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="fumehood-storage-"))
        try:
            self._create()
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        if self.process and self.process.poll() is None:
            self._end()
        shutil.rmtree(self.folder, ignore_errors=True)

    def _end(self):
        self.stop()


class Postgres(_Service):
    def new_database(self):
        """Its URL. The user is no superuser, and the database sorts text as English does."""
        name = f"site_{secrets.token_hex(4)}"
        self.sql(f"CREATE DATABASE {name} OWNER fumehood TEMPLATE template0 LOCALE_PROVIDER icu ICU_LOCALE 'en'")
        return f"postgresql://fumehood:{self.password}@{self.host}:{self.port}/{name}?sslmode=disable"

    def sql(self, statement, database="postgres"):
        """As the superuser. Rows are lines, and columns are parted by `|`."""
        done = self._psql(statement, database)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def set(self, name, value):
        self.sql(f"ALTER SYSTEM SET {name} = '{value}'")
        self.sql("SELECT pg_reload_conf()")
        eventually(lambda: self.sql(f"SHOW {name}") == value)

    def _psql(self, statement, database):
        place = ("-h", self.folder, "-p", self.port, "-U", "postgres", "-d", database)
        return self._run(self._programs / "psql", "-XAtq", *place, "-c", statement)

    def _install(self):
        self._programs = _from_debian("postgresql", "lib/postgresql/*/bin/postgres").parent

    def _create(self):
        self.password, [self.port] = secrets.token_hex(12), free_ports(1)
        self.as_user = []
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root.
            shutil.chown(self.folder, "postgres")
            self.as_user = ["setpriv", "--reuid=postgres", "--regid=postgres", "--clear-groups"]
        initdb = [*self.as_user, self._programs / "initdb", "-D", "data", "-U", "postgres", "-E", "UTF8", "--no-sync"]
        done = self._run(*initdb)
        assert done.returncode == 0, done.stderr
        (self.folder / "data/pg_hba.conf").write_text(
            "local all all trust\nlocal replication all trust\nhost all fumehood all scram-sha-256\n"
        )
        role = f"CREATE ROLE fumehood LOGIN PASSWORD '{self.password}'\n"
        self._run(*self.as_user, self._programs / "postgres", "--single", "-D", "data", input=role, check=True)

    def _command(self):
        place = ["-D", "data", "-h", self.host, "-p", str(self.port), "-k", str(self.folder)]
        return [*self.as_user, str(self._programs / "postgres"), *place]

    def _is_ready(self):
        return self._psql("SELECT 1", "postgres").returncode == 0

    def _end(self):
        self.process.send_signal(signal.SIGQUIT)  # Unlike a kill, this frees its shared memory.
        self.process.wait(60)


class Standby(Postgres):
    """It streams from `primary`, whose commits wait for it if it is `synchronous`."""

    def __init__(self, primary, synchronous=True):
        super().__init__(primary.prefix, primary.host)
        self._primary, self._synchronous = primary, synchronous

    def with_both_hosts(self, database_url):
        return database_url.replace(f":{self._primary.port}/", f":{self._primary.port},{self.host}:{self.port}/")

    def promote(self):
        assert self.sql("SELECT pg_promote()") == "t"

    def __enter__(self):
        super().__enter__()
        if self._synchronous:
            self._primary.set("synchronous_standby_names", "*")
        state = "sync" if self._synchronous else "async"
        eventually(lambda: self._primary.sql("SELECT sync_state FROM pg_stat_replication") == state, 60)
        return self

    def _create(self):
        primary = self._primary
        self.password, self.as_user, [self.port] = primary.password, primary.as_user, free_ports(1)
        if self.as_user:
            shutil.chown(self.folder, "postgres")
        source = ("-h", primary.folder, "-p", primary.port, "-U", "postgres")
        options = ("-D", "data", "--write-recovery-conf", "--checkpoint=fast", "--no-sync")
        done = self._run(*self.as_user, self._programs / "pg_basebackup", *source, *options)
        assert done.returncode == 0, done.stderr


class PgBouncer(_Service):
    """In transaction mode, with few connections to `postgres`, which it hands out in turn."""

    def __init__(self, postgres):
        super().__init__(postgres.prefix, postgres.host)
        self._postgres = postgres

    def url_for(self, database_url):
        return database_url.replace(f":{self._postgres.port}/", f":{self.port}/")

    def lead_to(self, postgres):
        """As after a failover. Its clients stay connected."""
        settings = self.folder / "pgbouncer.ini"
        settings.write_text(re.sub(r"(?<= port=)\d+", str(postgres.port), settings.read_text()))
        reloads = (self.folder / "log").read_text().count("SIGHUP")
        self.process.send_signal(signal.SIGHUP)
        eventually(lambda: (self.folder / "log").read_text().count("SIGHUP") > reloads)

    def _install(self):
        self._program = _from_debian("pgbouncer", "sbin/pgbouncer")

    def _create(self):
        [self.port], postgres = free_ports(1), self._postgres
        (self.folder / "users").write_text(f'"fumehood" "{postgres.password}"\n')
        (self.folder / "pgbouncer.ini").write_text(
            f"[databases]\n* = host={postgres.host} port={postgres.port}\n"
            f"[pgbouncer]\nlisten_addr = {self.host}\nlisten_port = {self.port}\nunix_socket_dir =\n"
            "auth_type = scram-sha-256\nauth_file = users\n"
            "pool_mode = transaction\ndefault_pool_size = 6\nserver_round_robin = 1\nserver_login_retry = 1\n"
        )
        if postgres.as_user:
            shutil.chown(self.folder, "postgres")

    def _command(self):
        return [*self._postgres.as_user, str(self._program), "pgbouncer.ini"]

    def _is_ready(self):
        return "process up" in (self.folder / "log").read_text()


_PROBE_S3 = """
import sys, time, boto3, botocore.config
url, bucket, access_key, secret_key = sys.argv[1:]
config = botocore.config.Config(retries={"total_max_attempts": 1}, read_timeout=20)
s3 = boto3.client("s3", "us-east-1", endpoint_url=url, aws_access_key_id=access_key, aws_secret_access_key=secret_key,
                  config=config)
for _ in range(50):
    try:
        if not s3.list_buckets()["Buckets"]:
            s3.create_bucket(Bucket=bucket)
        for _ in range(3):  # For its first 15 seconds, SeaweedFS takes one write and holds the next.
            s3.put_object(Bucket=bucket, Key="ready", Body=b"ready")
        sys.exit(0)
    except Exception:
        time.sleep(0.1)
sys.exit(1)
"""


class S3(_Service):
    """SeaweedFS, with one bucket."""

    @property
    def url(self):
        return f"http://{self.host}:{self.port}"

    def _install(self):
        self._program = program("seaweedfs", "weed")

    def _create(self):
        self.access_key, self.secret_key = secrets.token_hex(8), secrets.token_hex(16)
        parts = [f"{part}.port{kind}" for part in ("s3", "master", "volume", "filer") for kind in ("", ".grpc")]
        self._ports = dict(zip(parts, free_ports(len(parts)), strict=True))
        self.port = self._ports["s3.port"]
        user = {"name": "fumehood", "credentials": [{"accessKey": self.access_key, "secretKey": self.secret_key}]}
        (self.folder / "s3.json").write_text(json.dumps({"identities": [user | {"actions": ["Admin"]}]}))

    def _command(self):
        options = self._ports | {
            "dir": self.folder,
            "ip": "127.0.0.1",
            "ip.bind": "127.0.0.1",
            "master.telemetry": "false",
            "master.peers": "none",
            "master.volumeSizeLimitMB": 20_000,
            "volume.max": 16,
            "filer.localSocket": self.folder / "filer.sock",
            "s3": "true",
            "s3.ip.bind": self.host,
            "s3.config": "s3.json",
            "s3.localSocket": self.folder / "s3.sock",
            "s3.port.iceberg": 0,
        }
        return [str(self._program), "server", *(f"-{name}={value}" for name, value in options.items())]

    def stop(self):
        super().stop()
        for name, port in self._ports.items():
            Path(f"/tmp/seaweedfs-{name.partition('.')[0]}-grpc-{port}.sock").unlink(missing_ok=True)

    def _is_ready(self):
        probe = (self.url, BUCKET, self.access_key, self.secret_key)
        return self._run(sys.executable, "-c", _PROBE_S3, *probe, env=_ENVIRONMENT | {"HOME": "."}).returncode == 0


class Storage:
    """Both servers, which can hold many sites. Making one installs them, and entering it starts them."""

    def __init__(self, prefix=(), host="127.0.0.1"):
        self.postgres, self.s3 = Postgres(prefix, host), S3(prefix, host)

    def new_site(self, master_key=None):
        """Keywords for `Server`. Give the same ones to several servers, and they are replicas."""
        settings = {
            "database_url": self.postgres.new_database(),
            "s3_url": self.s3.url,
            "s3_bucket": BUCKET,
            "s3_prefix": secrets.token_hex(4),
            "s3_access_key": self.s3.access_key,
            "s3_secret_key": self.s3.secret_key,
            "master_key": master_key or secrets.token_hex(32),
        }
        return {f"storage__{name}": value for name, value in settings.items()}

    def __enter__(self):
        with ExitStack() as stack:
            stack.enter_context(self.postgres)
            stack.enter_context(self.s3)
            self._running = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._running.close()


def query(database_url, sql, *values):
    """Rows as SQLite gives them, for SQL with `?` in it: JSON comes as text."""
    import psycopg
    from psycopg.types.string import TextLoader

    with psycopg.connect(database_url) as connection:
        connection.adapters.register_loader("json", TextLoader)
        cursor = connection.execute(sql.replace("%", "%%").replace("?", "%s"), values)
        return cursor.fetchall() if cursor.description else []
