"""A reverse proxy such as stands before a JobManager in production."""

import contextlib
import http.client
import http.server
import ssl
import subprocess
import threading

HOST, PATH, TOKEN = "job_manager.test", "/team/flink", "Bearer let-me-in"


@contextlib.contextmanager
def gateway(folder, port):
    """Yield its URL, its certificate's file, and a list of the requests that it has passed on."""
    key, certificate, passed = folder / "key.pem", folder / "certificate.pem", []
    make = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-keyout", key, "-out", certificate]
    name = ["-subj", "/CN=gateway", "-addext", f"subjectAltName=DNS:{HOST}"]
    subprocess.run([*make, *name], check=True, capture_output=True)

    class Handler(http.server.BaseHTTPRequestHandler):
        def pass_on(self):
            if self.headers["Authorization"] != TOKEN:
                return self.send_error(401)
            if not self.path.startswith(f"{PATH}/"):
                return self.send_error(404)
            passed.append((self.command, path := self.path.removeprefix(PATH)))
            headers = {"Content-Type": self.headers["Content-Type"] or "application/json"}
            with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port)) as flink:
                flink.request(self.command, path, self.body(), headers)
                answer = flink.getresponse()
                content = answer.read()
            self.send_response(answer.status)
            self.send_header("Content-Length", len(content))
            self.end_headers()
            return self.wfile.write(content)

        def body(self):
            if self.headers["Transfer-Encoding"] != "chunked":
                return self.rfile.read(int(self.headers["Content-Length"] or 0))
            chunks = []
            while not chunks or chunks[-1]:
                chunks.append(self.rfile.read(int(self.rfile.readline(), 16) + 2)[:-2])
            return b"".join(chunks)

        do_GET = do_POST = do_PATCH = pass_on

    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"https://{HOST}:{server.server_port}{PATH}", certificate, passed
        finally:
            server.shutdown()
