"""An authorisation server on loopback. The protocol and its checks are Authlib's."""

import http.client
import secrets
import threading
import time
from dataclasses import dataclass, field
from urllib.parse import parse_qsl, urlencode, urlsplit

import flask
from authlib.integrations.flask_oauth2 import AuthorizationServer
from authlib.oauth2 import rfc6749, rfc7009, rfc7636, rfc8628
from werkzeug.serving import make_server

from .waiting import PATIENCE, eventually

CLIENT_SECRET = "client+secret/of=the-node"
SCOPES = ["read", "write"]
METHODS = ["none", "client_secret_post", "client_secret_basic"]


def query_of(url):
    return dict(parse_qsl(urlsplit(url).query))


def visit(url):
    """As a browser that follows no redirect. Returns the status, and where it is sent."""
    parts = urlsplit(url)
    browser = http.client.HTTPConnection(parts.netloc, timeout=PATIENCE)
    try:
        browser.request("GET", f"{parts.path}?{parts.query}")
        page = browser.getresponse()
        return page.status, page.getheader("Location")
    finally:
        browser.close()


@dataclass
class Client(rfc6749.ClientMixin):
    """Its id is the one way in which it may authenticate."""

    client_id: str

    def get_client_id(self):
        return self.client_id

    def get_allowed_scope(self, scope):
        return scope

    def check_redirect_uri(self, redirect_uri):
        return urlsplit(redirect_uri).hostname == "127.0.0.1"

    def check_client_secret(self, client_secret):
        return client_secret == CLIENT_SECRET

    def check_endpoint_auth_method(self, method, endpoint):
        return method == self.client_id

    def check_response_type(self, response_type):
        return response_type == "code"

    def check_grant_type(self, grant_type):
        return True


@dataclass
class Code(rfc6749.AuthorizationCodeMixin):
    code: str
    redirect_uri: str
    scope: str
    code_challenge: str
    code_challenge_method: str = "S256"

    def get_redirect_uri(self):
        return self.redirect_uri

    def get_scope(self):
        return self.scope


@dataclass
class Token(rfc6749.TokenMixin):
    client: Client
    access_token: str
    token_type: str
    refresh_token: str | None = None
    scope: str = ""
    expires_in: float | None = None
    issued: float = field(default_factory=time.time)
    revoked: bool = False

    def check_client(self, client):
        return client == self.client

    def get_scope(self):
        return self.scope

    def get_expires_in(self):
        return None

    def is_expired(self):
        return bool(self.expires_in) and time.time() > self.issued + self.expires_in


class CodeGrant(rfc6749.AuthorizationCodeGrant):
    TOKEN_ENDPOINT_AUTH_METHODS = METHODS

    def save_authorization_code(self, code, request):
        challenge = request.data["code_challenge"]
        self.server.codes[code] = Code(code, request.redirect_uri, request.scope, challenge)

    def query_authorization_code(self, code, client):
        return self.server.codes.get(code)

    def delete_authorization_code(self, authorization_code):
        del self.server.codes[authorization_code.code]

    def authenticate_user(self, authorization_code):
        return "user"


class RotatingGrant(rfc6749.RefreshTokenGrant):
    TOKEN_ENDPOINT_AUTH_METHODS = METHODS
    INCLUDE_NEW_REFRESH_TOKEN = True

    def authenticate_refresh_token(self, refresh_token):
        return self.server.live_token(refresh_token)

    def authenticate_user(self, credential):
        return "user"

    def revoke_old_credential(self, credential):
        credential.revoked = True


class DeviceGrant(rfc8628.DeviceCodeGrant):
    def query_device_credential(self, device_code):
        return self.server.devices.get(device_code)

    def query_user_grant(self, user_code):
        return self.server.decisions.get(user_code)

    def should_slow_down(self, credential):
        return self.server.is_busy


class DeviceEndpoint(rfc8628.DeviceAuthorizationEndpoint):
    INTERVAL = 0.2

    def get_verification_uri(self):
        return f"{self.server.url}/activate"

    def save_device_credential(self, client_id, scope, data):
        data["expires_in"] = self.server.device_lifetime
        credential = rfc8628.DeviceCredentialDict(client_id=client_id, scope=scope, **data)
        self.server.devices[data["device_code"]] = credential


class RevocationEndpoint(rfc7009.RevocationEndpoint):
    CLIENT_AUTH_METHODS = METHODS

    def query_token(self, token_string, token_type_hint):
        return self.server.live_token(token_string)

    def revoke_token(self, token, request):
        token.revoked = True


class Provider(AuthorizationServer):
    """`asked` has each token request's form. Token answers wait while `may_answer` is clear."""

    def __init__(self):
        super().__init__(query_client=Client)
        self.scopes_supported = SCOPES
        self.register_token_generator("default", self._new_token)
        self.register_grant(CodeGrant, [rfc7636.CodeChallenge()])
        self.register_grant(RotatingGrant)
        self.register_grant(DeviceGrant)
        self.register_endpoint(DeviceEndpoint)
        self.register_endpoint(RevocationEndpoint)
        self.may_answer = threading.Event()
        self.reset()
        app = flask.Flask(__name__)
        app.get("/authorize")(self._authorize)
        app.post("/token")(self._token)
        app.post("/endpoint/<name>")(self.create_endpoint_response)
        self.http = make_server("127.0.0.1", 0, app, threaded=True)
        self.url = (
            f"http://localhost:{self.http.server_port}"  # Authlib takes no other without TLS.
        )
        threading.Thread(target=self.http.serve_forever, args=[0.02], daemon=True).start()

    def reset(self):
        self.codes, self.devices, self.decisions = {}, {}, {}
        self.tokens, self.asked = [], []
        self.lifetime = 3600  # None issues no refresh token either.
        self.device_lifetime = 600
        self.consents = True
        self.is_busy = False
        self.answers_with_forms = False
        self.fault = None  # A Flask response that stands in for the token endpoint's.
        self.may_answer.set()

    def close(self):
        self.may_answer.set()
        self.http.shutdown()
        self.http.server_close()

    def config(self, name, client_id="none", **more):
        settings = {
            "client_id": client_id,
            "client_secret": "" if client_id == "none" else CLIENT_SECRET,
            "authorization_url": f"{self.url}/authorize",
            "token_url": f"{self.url}/token",
            "device_url": f"{self.url}/endpoint/device_authorization",
            "revocation_url": f"{self.url}/endpoint/revocation",
            "issuer": self.url,
            "scopes": ["read"],
            **more,
        }
        return {f"oauth.{name}.{key}": value for key, value in settings.items()}

    def decide(self, url):
        """The user's answer to a device's request."""
        self.decisions[query_of(url)["user_code"]] = ("user", self.consents)

    def live_token(self, text):
        found = (t for t in self.tokens if text in (t.access_token, t.refresh_token))
        return next((token for token in found if not token.revoked), None)

    def refreshes(self):
        return sum(form["grant_type"] == "refresh_token" for form in self.asked)

    def await_expiry(self, next_lifetime=3600):
        eventually(self.tokens[-1].is_expired, "the token to expire")
        self.lifetime = next_lifetime

    def save_token(self, token, request):
        self.tokens.append(Token(request.client, **token))

    def _new_token(self, scope, **_):
        token = {"token_type": "Bearer", "access_token": secrets.token_urlsafe(30), "scope": scope}
        if self.lifetime:
            token.update(expires_in=self.lifetime, refresh_token=secrets.token_urlsafe(30))
        return token

    def _authorize(self):
        response = self.create_authorization_response(grant_user=self.consents)
        response.location += "&" + urlencode({"iss": self.url})
        return response

    def _token(self):
        response = self.fault or self.create_token_response()
        self.asked.append(flask.request.form.to_dict())
        self.may_answer.wait(PATIENCE)
        return urlencode(response.json) if self.answers_with_forms else response
