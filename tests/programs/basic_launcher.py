"""basic_launcher.py FAREWELL HOST,HOST,... COMMAND...

Stands in for the launchers of old PBS sites: PMI-1 on one TCP port, the smallest limits, no process mapping,
and no command beyond the first version's. FAREWELL is what it does about finalize: answer, close or ignore.
"""

import os
import shlex
import socket
import subprocess
import sys
import threading

farewell, hosts, command = sys.argv[1], sys.argv[2].split(","), sys.argv[3:]
store: dict[str, str] = {}
barrier = threading.Barrier(len(hosts))
FIXED = {
    "init": "response_to_init pmi_version=1 pmi_subversion=1 rc=0",
    "get_maxes": "maxes kvsname_max=16 keylen_max=32 vallen_max=64",
    "get_my_kvsname": "my_kvsname kvsname=job",
    "get_appnum": "appnum appnum=0",
    "get_universe_size": f"universe_size size={len(hosts)}",
    "finalize": "finalize_ack",
}


def answer(words: dict[str, str]) -> str:
    match words["cmd"]:
        case "initack":
            return f"initack\ncmd=set size={len(hosts)}\ncmd=set rank={words['pmiid']}\ncmd=set debug=0"
        case "put" if len(words["key"]) < 32 and len(words["value"]) < 64:
            store[words["key"]] = words["value"]
            return "put_result rc=0"
        case "get" if words["key"] in store:
            return f"get_result rc=0 value={store[words['key']]}"
        case "get":
            return "get_result rc=-1 msg=not_found"
        case "barrier_in":
            barrier.wait()
            return "barrier_out"
        case known if known in FIXED:
            return FIXED[known]
    print("cannot serve", words, file=sys.stderr, flush=True)
    os._exit(2)


def serve(connection: socket.socket) -> None:
    with connection, connection.makefile() as lines:
        for line in lines:
            words = dict(word.split("=", 1) for word in line.split())
            if words["cmd"] != "finalize" or farewell == "answer":
                connection.sendall(f"cmd={answer(words)}\n".encode())
            elif farewell == "close":
                return


def accept() -> None:
    while True:
        threading.Thread(target=serve, args=[listener.accept()[0]], daemon=True).start()


listener = socket.create_server((socket.gethostname(), 0))
threading.Thread(target=accept, daemon=True).start()
port = f"PMI_PORT={socket.gethostname()}:{listener.getsockname()[1]}"
ranks = [
    subprocess.Popen(["ssh", host, shlex.join(["env", port, f"PMI_ID={rank}", *command])])
    for rank, host in enumerate(hosts)
]
sys.exit(max(rank.wait() for rank in ranks))
