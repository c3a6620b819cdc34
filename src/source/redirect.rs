//! What a redirect means, from a Git server or a forge.

use reqwest::{
    StatusCode,
    header::{HeaderMap, LOCATION},
};
use url::Url;

use super::Admit;

/// How many are followed for one request.
pub const MOST_REDIRECTS: usize = 5;

#[derive(Debug, PartialEq, Eq)]
pub enum Redirect {
    /// The repository has this URL now, without a slash at the end. The credentials may go there.
    Moved(String),
    /// It leads to a page to sign in on.
    SignIn,
    /// It is not followed, for this reason.
    Refused(String),
}

impl Redirect {
    /// Reads the answer to a request for `tail`, which starts with a slash, under the repository at `base`.
    pub fn of(
        code: StatusCode,
        headers: &HeaderMap,
        base: &str,
        tail: &str,
        admit: &Admit,
    ) -> Option<Self> {
        let location = headers.get(LOCATION).filter(|_| code.is_redirection())?;
        let from = Url::parse(&format!("{base}{tail}")).ok()?;
        let to = from.join(&String::from_utf8_lossy(location.as_bytes()));
        let (to, route) = (to.ok()?, tail.split('?').next()?);
        let site = to.origin().ascii_serialization();
        let repository = to.path().strip_suffix(route);
        let is_upgrade =
            from.host() == to.host() && (from.scheme(), to.scheme()) == ("http", "https");
        let is_home = from.origin() == to.origin() || (is_upgrade && admit(&to).is_ok());
        Some(match repository {
            Some(path) if is_home => Self::Moved(format!("{site}{path}")),
            None if matches!(code, StatusCode::FOUND | StatusCode::SEE_OTHER) => Self::SignIn,
            None if is_home => Self::Refused(
                "it redirects to something other than a repository; check the URL".to_owned(),
            ),
            _ => Self::Refused(format!(
                "it redirects to another server, {site}; use the URL that it has moved to"
            )),
        })
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;

    #[test]
    fn credentials_follow_only_within_the_server_or_up_to_https() {
        let admit: Admit = Arc::new(|url| match url.port() {
            Some(99) => Err(crate::model::Reason::TenantLimit.finding("not allowed")),
            _ => Ok(()),
        });
        for (base, code, location, expected) in [
            ("https://h/a", 301, "/b/refs?s=1", "https://h/b"),
            ("https://h/a", 302, "https://H:443/b/refs", "https://h/b"),
            ("https://h/a", 307, "https://u:p@h/b/refs", "https://h/b"),
            (
                "http://h/a",
                308,
                "https://h:8443/a/refs",
                "https://h:8443/a",
            ),
            ("http://h/a", 301, "https://h:99/a/refs", "refused"),
            ("http://h/a", 301, "https://other/a/refs", "refused"),
            ("https://h/a", 301, "http://h/a/refs", "refused"),
            ("https://h/a", 301, "http://h:443/a/refs", "refused"),
            ("https://h/a", 301, "https://h:8443/a/refs", "refused"),
            ("https://h/a", 302, "//sub.h/a/refs", "refused"),
            ("https://h/a", 301, "/welcome", "refused"),
            (
                "https://h/a",
                302,
                "https://sso/_signin?to=/a/refs",
                "sign in",
            ),
            ("https://h/a", 201, "/b/refs", "none"),
        ] {
            let headers = HeaderMap::from_iter([(LOCATION, location.parse().unwrap())]);
            let code = code.try_into().unwrap();
            let found = match Redirect::of(code, &headers, base, "/refs?s=1", &admit) {
                Some(Redirect::Moved(url)) => url,
                Some(Redirect::SignIn) => "sign in".to_owned(),
                Some(Redirect::Refused(_)) => "refused".to_owned(),
                None => "none".to_owned(),
            };
            assert_eq!(found, expected, "{base} {location}");
        }
    }
}
