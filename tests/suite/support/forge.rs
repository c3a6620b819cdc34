//! A forge on loopback that refuses what its vendor's documentation says the real one refuses.

use std::{
    collections::VecDeque,
    sync::Arc,
    time::{Duration, Instant, SystemTime},
};

use axum::{
    Router,
    extract::State,
    http::{HeaderMap, Method, StatusCode, Uri},
    response::{IntoResponse, Response},
};
use base64::{
    Engine,
    engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD},
};
use lab::wait_for;
use parking_lot::{Mutex, MutexGuard};
use ring::signature::{RSA_PKCS1_2048_8192_SHA256, RsaKeyPair, UnparsedPublicKey};
use rustls::pki_types::{PrivatePkcs1KeyDer, pem::PemObject};
use serde_json::{Value, json};
use tokio::runtime::Runtime;

pub struct Forge {
    pub url: String,
    books: Arc<Mutex<Books>>,
    _runtime: Runtime,
}

#[derive(Default)]
pub struct Books {
    provider: &'static str,
    /// The repository's path in the API.
    base: String,
    pub token: String,
    /// The private key of the GitHub App 7, whose installation is 42, and how many tokens it got.
    pub app: (String, usize),
    /// The commit and body of each post that was taken.
    pub posts: Vec<(String, Value)>,
    /// What the next posts meet.
    pub troubles: VecDeque<Trouble>,
    pub is_down: bool,
    /// How many statuses of other contexts are listed before the newest post.
    pub crowd: usize,
    /// The path that the repository had in the API before it was renamed.
    pub former: Option<String>,
    pub repeats: usize,
    /// How many posts have met a trouble.
    pub troubled: usize,
    breaches: Vec<String>,
    /// A process cannot know of its forerunner's, so a test that starts another clears it.
    pub last_post: Option<Instant>,
    limited_until: Option<SystemTime>,
}

#[derive(Clone, Copy)]
pub enum Trouble {
    Code(u16),
    /// 429 with `retry-after`.
    RetryAfter(u64),
    /// 403 with `x-ratelimit-reset`.
    Exhausted(u64),
}

impl Forge {
    pub fn start(provider: &'static str, base: &str, token: &str) -> Self {
        let books = Arc::new(Mutex::new(Books {
            provider,
            base: base.to_owned(),
            token: token.to_owned(),
            ..Books::default()
        }));
        let mut runtime = tokio::runtime::Builder::new_multi_thread();
        let runtime = runtime.worker_threads(1).enable_all().build().unwrap();
        let listener = runtime
            .block_on(tokio::net::TcpListener::bind("127.0.0.1:0"))
            .unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let answer = async |State(books): State<Arc<Mutex<Books>>>,
                            method: Method,
                            uri: Uri,
                            headers: HeaderMap,
                            body: String| {
            let mut books = books.lock();
            books
                .answer(&method, &uri, &headers, &body)
                .unwrap_or_else(|breach| {
                    books
                        .breaches
                        .push(format!("{method} {uri} {body}: {breach}"));
                    StatusCode::UNPROCESSABLE_ENTITY.into_response()
                })
        };
        let router = Router::new().fallback(answer).with_state(books.clone());
        runtime.spawn(axum::serve(listener, router).into_future());
        Self {
            url,
            books,
            _runtime: runtime,
        }
    }

    /// Fails the test if the contract has been broken.
    #[track_caller]
    pub fn books(&self) -> MutexGuard<'_, Books> {
        let books = self.books.lock();
        assert_eq!(books.breaches, [""; 0]);
        books
    }

    #[track_caller]
    pub fn states(&self, sha: &str) -> Vec<String> {
        let books = self.books();
        let posts = books.posts.iter().filter(|it| it.0 == sha);
        posts.map(|it| text(&it.1["state"]).to_owned()).collect()
    }

    #[track_caller]
    pub fn wait_until(&self, sha: &str, state: &str) {
        wait_for(&format!("{state} on {sha}"), || {
            self.states(sha).pop().filter(|it| it == state)
        });
    }
}

type Answer = Result<Response, &'static str>;

fn demand(holds: bool, breach: &'static str) -> Result<(), &'static str> {
    holds.then_some(()).ok_or(breach)
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn reply(code: u16, body: &Value) -> Response {
    (StatusCode::from_u16(code).unwrap(), body.to_string()).into_response()
}

fn parameter<T: std::str::FromStr>(query: &str, name: &str) -> Option<T> {
    let mut pairs = query.split('&').filter_map(|pair| pair.split_once('='));
    pairs.find(|(key, _)| *key == name)?.1.parse().ok()
}

fn epoch() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs()
}

impl Books {
    fn answer(&mut self, method: &Method, uri: &Uri, headers: &HeaderMap, body: &str) -> Answer {
        let header = |name: &str| headers.get(name).map_or("", |it| it.to_str().unwrap());
        demand(!header("user-agent").is_empty(), "no User-Agent")?;
        demand(
            self.limited_until.is_none_or(|it| it <= SystemTime::now()),
            "during a rate limit",
        )?;
        if self.is_down {
            return Ok(reply(503, &Value::Null));
        }
        if method == Method::POST && uri.path() == "/api/v3/app/installations/42/access_tokens" {
            return self.grant(header("authorization").trim_start_matches("Bearer "));
        }
        let basic = |pair: &str| format!("Basic {}", STANDARD.encode(pair));
        let (expected, refusal) = match self.provider {
            "azure-devops" => (basic(&format!(":{}", self.token)), 302),
            _ if self.token.contains(':') => (basic(&self.token), 401),
            _ => (format!("Bearer {}", self.token), 401),
        };
        if header("authorization") != expected {
            let sign_in = [("location", "https://sign-in.invalid/_signin")];
            return Ok((sign_in, reply(refusal, &header("authorization").into())).into_response());
        }
        if let Some(answer) = self.redirect(method, uri) {
            return Ok(answer);
        }

        let rest = uri
            .path()
            .strip_prefix(&self.base)
            .ok_or("another repository")?;
        let sha = rest
            .split('/')
            .find(|it| it.len() == 40)
            .ok_or("no commit")?;
        let (route, query) = (
            rest.replacen(sha, "SHA", 1),
            uri.query().unwrap_or_default(),
        );
        // Azure DevOps Server 2019 has no later version than this.
        let is_known = parameter(query, "api-version").is_some_and(|version: f32| version <= 5.0);
        if self.provider == "azure-devops" && !is_known {
            return Ok(reply(
                400,
                &json!({"typeKey": "VssVersionOutOfRangeException"}),
            ));
        }
        if method == Method::GET {
            return self.read(sha, &route, query);
        }
        demand(header("content-type") == "application/json", "not JSON")?;
        demand(
            self.provider != "bitbucket-data-center" || header("x-atlassian-token") == "no-check",
            "XSRF check failed",
        )?;
        let body = serde_json::from_str(body).map_err(|_| "not JSON")?;
        self.check(&route, &body)?;
        self.last_post = Some(Instant::now());
        Ok(self
            .troubles
            .pop_front()
            .map(|it| self.suffer(it))
            .unwrap_or_else(|| self.take(sha, body)))
    }

    fn redirect(&self, method: &Method, uri: &Uri) -> Option<Response> {
        let rest = uri
            .path_and_query()?
            .as_str()
            .strip_prefix(self.former.as_ref()?)?;
        let code = match self.provider {
            _ if method == Method::GET => 301,
            "gitlab" => 405,
            _ => 307,
        };
        let location = [("location", format!("{}{rest}", self.base))];
        Some((location, reply(code, &json!({}))).into_response())
    }

    /// The part of a list that a query asks for, where the crowd comes first.
    fn page(&self, query: &str, other: &Value, own: impl IntoIterator<Item = Value>) -> Vec<Value> {
        let size = parameter(query, "per_page").or(parameter(query, "top"));
        let size = size.unwrap_or(1000);
        let skip = parameter(query, "page").map(|page: usize| (page - 1) * size);
        let crowd = (0..self.crowd).map(|id| {
            let mut status = other.clone();
            status["id"] = id.into();
            status
        });
        let skip = skip.or(parameter(query, "skip")).unwrap_or(0);
        crowd.chain(own).skip(skip).take(size).collect()
    }

    fn newest(&self, sha: &str) -> Option<&Value> {
        self.posts.iter().rfind(|it| it.0 == sha).map(|it| &it.1)
    }

    fn read(&self, sha: &str, route: &str, query: &str) -> Answer {
        let newest: Vec<_> = self.newest(sha).into_iter().collect();
        let by_key = |key: Option<&str>| {
            let key = key.ok_or("no such route")?;
            let found = newest.iter().find(|it| it["key"] == key);
            Ok(found.map_or_else(|| reply(404, &json!({})), |it| reply(200, it)))
        };
        let (other, own) = (json!({"context": "other"}), newest.iter().copied().cloned());
        let answer = match (self.provider, route) {
            ("github", "/commits/SHA/status") => json!({"statuses": self.page(query, &other, own)}),
            ("gitlab", "/repository/commits/SHA/statuses") => {
                // It lists one context, so its crowd is what earlier pipelines had.
                let earlier =
                    json!({"name": newest.first().map(|post| &post["name"]), "status": "failed"});
                let own = own.map(|post| json!({"id": self.crowd, "name": post["name"], "status": post["state"], "description": post["description"]}));
                self.page(query, &earlier, own).into()
            }
            ("azure-devops", "/commits/SHA/statuses") => {
                json!({"value": self.page(query, &other, own)})
            }
            ("bitbucket-cloud", _) => {
                return by_key(route.strip_prefix("/commit/SHA/statuses/build/"));
            }
            ("bitbucket-data-center", "/commits/SHA/builds") => {
                return by_key(query.strip_prefix("key="));
            }
            _ => return Err("no such route"),
        };
        Ok(reply(200, &answer))
    }

    fn check(&self, route: &str, body: &Value) -> Result<(), &'static str> {
        let (path, states, limit, required): (_, _, _, &[_]) = match self.provider {
            "github" => (
                "/statuses/SHA",
                "pending success failure error",
                140,
                &["/context"],
            ),
            "gitlab" => (
                "/statuses/SHA",
                "pending running success failed canceled",
                255,
                &["/name", "/ref"],
            ),
            "bitbucket-cloud" => (
                "/commit/SHA/statuses/build",
                "INPROGRESS SUCCESSFUL FAILED STOPPED",
                255,
                &["/key", "/url"],
            ),
            "bitbucket-data-center" => (
                "/commits/SHA/builds",
                "INPROGRESS SUCCESSFUL FAILED",
                255,
                &["/key", "/url"],
            ),
            _ => (
                "/commits/SHA/statuses",
                "pending succeeded failed error",
                usize::MAX,
                &["/context/name", "/context/genre"],
            ),
        };
        let description = text(&body["description"]);
        demand(route == path, "no such route")?;
        demand(
            states.split(' ').any(|it| body["state"] == it),
            "no such state",
        )?;
        demand(
            description.chars().count() <= limit,
            "the description is too long",
        )?;
        demand(text(&body["key"]).len() <= 40, "the key is too long")?;
        demand(
            required
                .iter()
                .all(|it| body.pointer(it).is_some_and(|it| !text(it).is_empty())),
            "a field is missing",
        )?;
        if self.provider == "github" {
            demand(
                description.chars().all(|it| it.len_utf8() < 4),
                "4-byte Unicode",
            )?;
            demand(
                self.last_post
                    .is_none_or(|it| it.elapsed() >= Duration::from_secs(1)),
                "too soon",
            )?;
        }
        Ok(())
    }

    fn take(&mut self, sha: &str, body: Value) -> Response {
        let before = self
            .newest(sha)
            .map(|it| it["state"].clone())
            .unwrap_or_default();
        let is_no_step = matches!(
            (before.as_str(), body["state"].as_str()),
            (Some("pending" | "running"), Some("pending")) | (Some("running"), Some("running"))
        );
        if self.provider == "gitlab" && is_no_step {
            self.repeats += 1;
            return reply(
                400,
                &json!({"message": "Cannot transition status via :enqueue from :pending"}),
            );
        }
        self.posts.push((sha.to_owned(), body));
        match self.provider {
            "bitbucket-data-center" => StatusCode::NO_CONTENT.into_response(),
            _ => reply(201, &json!({})),
        }
    }

    fn suffer(&mut self, trouble: Trouble) -> Response {
        self.troubled += 1;
        match trouble {
            Trouble::Code(code) => reply(code, &json!({})),
            Trouble::RetryAfter(seconds) => {
                self.limited_until = Some(SystemTime::now() + Duration::from_secs(seconds));
                (
                    [("retry-after", seconds.to_string())],
                    reply(429, &json!({})),
                )
                    .into_response()
            }
            Trouble::Exhausted(seconds) => {
                let reset = epoch() + seconds;
                self.limited_until = Some(SystemTime::UNIX_EPOCH + Duration::from_secs(reset));
                let headers = [
                    ("x-ratelimit-remaining", "0".to_owned()),
                    ("x-ratelimit-reset", reset.to_string()),
                ];
                (headers, reply(403, &json!({}))).into_response()
            }
        }
    }

    fn grant(&mut self, claim: &str) -> Answer {
        let (signed, signature) = claim.rsplit_once('.').ok_or("not a JWT")?;
        let decode = |part| URL_SAFE_NO_PAD.decode(part).map_err(|_| "not base64url");
        let key = PrivatePkcs1KeyDer::from_pem_slice(self.app.0.as_bytes()).unwrap();
        let key = RsaKeyPair::from_der(key.secret_pkcs1_der()).unwrap();
        let public = UnparsedPublicKey::new(&RSA_PKCS1_2048_8192_SHA256, key.public());
        if public
            .verify(signed.as_bytes(), &decode(signature)?)
            .is_err()
        {
            return Ok(reply(401, &json!({})));
        }
        let (head, claims) = signed.split_once('.').ok_or("not a JWT")?;
        let parse = |part| serde_json::from_slice::<Value>(&decode(part)?).map_err(|_| "not JSON");
        let (head, claims, now) = (parse(head)?, parse(claims)?, epoch());
        demand(
            head["alg"] == "RS256" && claims["iss"] == "7",
            "another algorithm or App",
        )?;
        demand(
            claims["iat"].as_u64().is_some_and(|it| it < now),
            "iat is not in the past",
        )?;
        demand(
            claims["exp"]
                .as_u64()
                .is_some_and(|it| (now..=now + 600).contains(&it)),
            "exp is not within ten minutes",
        )?;
        self.app.1 += 1;
        let expiry = humantime::format_rfc3339_seconds(SystemTime::now() + Duration::from_hours(1));
        Ok(reply(
            201,
            &json!({"token": self.token, "expires_at": expiry.to_string()}),
        ))
    }
}
