"""A stand-in for W&B's server on loopback, which keeps what the real client sends."""

import gzip
import json
import threading
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class ReceivedRun:
    fields: dict = field(default_factory=dict)  # the variables of its upserts
    lines: dict = field(default_factory=dict)  # of its history, by position in the file
    summary: dict = field(default_factory=dict)
    ending: dict = field(default_factory=dict)  # exitcode, preempting
    files: set = field(default_factory=set)

    @property
    def rows(self):
        return [self.lines[position] for position in sorted(self.lines)]


class WandbServer(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.runs = defaultdict(ReceivedRun)  # by "entity/project/id"
        self.takes_rows = True
        self.refused_project = None
        self.name_to_stop = None  # the run whose Stop button is pressed
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def answer(self, query, variables):
        entity = variables.get("entity") or "someone"
        project = variables.get("project") or variables.get("projectName")
        name = variables.get("name") or variables.get("runId") or variables.get("run")
        path = f"{entity}/{project}/{name}"
        if "UpsertBucket" in query:
            if project == self.refused_project:
                raise PermissionError
            fields = self.runs[path].fields
            fields |= {key: value for key, value in variables.items() if value is not None}
            owner = {"id": "p", "name": project, "entity": {"id": "e", "name": entity}}
            bucket = {"id": path, "name": name, "displayName": fields.get("displayName"), "project": owner}
            return {"upsertBucket": {"bucket": bucket, "inserted": True}}
        if "RunResumeStatus" in query:
            return {"model": {"id": "p", "name": project, "bucket": self._resumed(path, name)}}
        if "CreateRunFiles" in query:
            files = [{"name": each, "uploadUrl": f"{self.url}/upload/{path}/{each}"} for each in variables["files"]]
            return {"createRunFiles": {"runID": name, "uploadHeaders": [], "files": files}}
        return {"viewer": {"id": "u", "entity": "someone", "username": "someone"}, "serverInfo": {"features": []}}

    def stream(self, path, body):
        run = self.runs[path]
        if history := body.get("files", {}).get("wandb-history.jsonl"):
            if not self.takes_rows:
                raise ConnectionError
            run.lines |= dict(enumerate(map(json.loads, history["content"]), history["offset"]))
        if summary := body.get("files", {}).get("wandb-summary.json"):
            run.summary = json.loads(summary["content"][-1])
        run.ending |= {key: body[key] for key in ("exitcode", "preempting") if key in body}
        return {"limits": {}, "stopped": run.fields.get("displayName", "") == self.name_to_stop}

    def _resumed(self, path, name):
        if run := self.runs.get(path):
            counts = {"historyLineCount": len(run.lines), "logLineCount": 0, "eventsLineCount": 0}
            tails = {"historyTail": json.dumps([json.dumps(row) for row in run.rows[-1:]]), "eventsTail": "[]"}
            texts = {"summaryMetrics": json.dumps(run.summary), "config": "{}", "wandbConfig": '{"t": 1}'}
            return {"id": path, "name": name, "displayName": run.fields.get("displayName")} | counts | tails | texts
        return None


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self._body()
        try:
            if self.path == "/graphql":
                request = json.loads(body)
                self._reply(200, {"data": self.server.answer(request["query"], request.get("variables") or {})})
            elif self.path.endswith("/file_stream"):
                self._reply(200, self.server.stream("/".join(self.path.split("/")[2:5]), json.loads(body)))
            else:
                self._reply(404, {})
        except PermissionError:
            self._reply(403, {"errors": [{"message": "permission denied"}]})
        except ConnectionError:
            self._reply(503, {})

    def do_PUT(self):
        self._body()
        _, _, entity, project, name, file = self.path.split("/", 5)
        self.server.runs[f"{entity}/{project}/{name}"].files.add(file)
        self._reply(200, {})

    def log_message(self, *_):
        pass

    def _body(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.headers.get("Transfer-Encoding") == "chunked":
            while size := int(self.rfile.readline(), 16):
                body += self.rfile.read(size + 2)[:size]
            self.rfile.readline()
        return gzip.decompress(body) if self.headers.get("Content-Encoding") == "gzip" else body

    def _reply(self, status, document):
        body = json.dumps(document).encode()
        with suppress(ConnectionError):
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)
