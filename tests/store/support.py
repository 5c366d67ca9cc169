def contents(folder):
    """Of every file but the index of SQLite's log, which holds no data and which any reader rebuilds."""
    files = (path for path in folder.rglob("*") if path.is_file() and not path.name.endswith("-shm"))
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


def upload(client, name, data):
    reply = client.post("/v1/files", files={"file": (name, data)})
    assert reply.status_code == 200, reply.text
    return reply.json()


def succeeds(server, *arguments):
    done = server.command(*arguments)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout
