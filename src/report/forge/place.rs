//! Finds a repository in its forge's API, from the address that it is cloned from.

use url::Url;

use super::contract::Provider;
use crate::{model::prelude::*, source::git::Address};

/// The repository's URL in the API, without a slash at the end.
pub fn locate(provider: Provider, address: &Address, api: Option<&Url>) -> Result<Url, Finding> {
    let remedy =
        "check the provider, set the forge's API URL, and use the clone URL that the forge shows";
    let cause = "the repository's address does not show where its forge is";
    let url = derive(provider, address, api).and_then(|api| Url::parse(&api).ok());
    url.ok_or_else(|| Reason::InvalidSettings.finding(cause).remedy(remedy))
}

/// The forge's web server. Over SSH it can only be guessed: the same host, with HTTPS.
pub fn site(address: &Address) -> Option<String> {
    let url = address.url()?;
    Some(match (address, url.host_str()?) {
        (Address::Web(_), _) => url.origin().ascii_serialization(),
        (_, "ssh.github.com") => "https://github.com".to_owned(),
        (_, "altssh.gitlab.com") => "https://gitlab.com".to_owned(),
        (_, "altssh.bitbucket.org") => "https://bitbucket.org".to_owned(),
        (_, "ssh.dev.azure.com" | "vs-ssh.visualstudio.com") => "https://dev.azure.com".to_owned(),
        (_, host) => format!("https://{host}"),
    })
}

fn derive(provider: Provider, address: &Address, api: Option<&Url>) -> Option<String> {
    let segments = address.segments();
    let (name, folders) = segments.split_last()?;
    let folders: Vec<_> = folders.iter().map(String::as_str).collect();
    let (name, (owner, above)) = (name.trim_end_matches(".git"), folders.split_last()?);
    let given = api.map(|url| url.as_str().trim_end_matches('/'));
    // The API URL without its `suffix`, or else the site with the folders that it is served under.
    let root = |suffix: &str, folders: &[&str]| match (given, address) {
        (Some(api), _) => Some(api.trim_end_matches(suffix).to_owned()),
        (None, Address::Web(_)) => Some([&[&*site(address)?], folders].concat().join("/")),
        (None, _) => site(address),
    };
    Some(match provider {
        Provider::Gitea | Provider::Forgejo => {
            format!("{}/api/v1/repos/{owner}/{name}", root("/api/v1", above)?)
        }
        Provider::Github => {
            let root = root("/api/v3", &[])?;
            let (scheme, host) = root.split_once("://")?;
            let host = host.trim_start_matches("www.").trim_start_matches("api.");
            if host == "github.com" || host.ends_with(".ghe.com") {
                format!("{scheme}://api.{host}/repos/{owner}/{name}")
            } else {
                format!("{root}/api/v3/repos/{owner}/{name}")
            }
        }
        Provider::Gitlab => {
            let root = root("/api/v4", &[])?;
            // Only the API URL tells the folder that GitLab is served under from a group.
            let under: Vec<_> = root.split('/').skip(3).collect();
            let groups = folders
                .strip_prefix(&under[..])
                .filter(|_| matches!(address, Address::Web(_)));
            let groups = groups.unwrap_or(&folders).join("%2F");
            format!("{root}/api/v4/projects/{groups}%2F{name}")
        }
        Provider::BitbucketCloud => {
            let root = root("/2.0", &[])?.replace("://bitbucket.org", "://api.bitbucket.org");
            format!("{root}/2.0/repositories/{owner}/{name}")
        }
        Provider::BitbucketDataCenter => {
            let root = root(
                "/rest/api/latest",
                above.strip_suffix(&["scm"]).unwrap_or(above),
            )?;
            format!("{root}/rest/api/latest/projects/{owner}/repos/{name}")
        }
        Provider::AzureDevops => {
            let project = azure_project(&site(address).unwrap_or_default(), &folders, name)?;
            let root = api
                .map(|api| azure_root(api, project[0]))
                .or(site(address))?;
            format!("{root}/{}/_apis/git/repositories/{name}", project.join("/"))
        }
    })
}

/// The path to the project, which is never empty. A clone URL leaves out a project with the repository's name.
fn azure_project<'a>(site: &str, folders: &[&'a str], name: &'a str) -> Option<Vec<&'a str>> {
    let ([above @ .., "_git" | "_ssh"]
    | [above @ .., "_git" | "_ssh", "_optimized" | "_full"]
    | ["v3", above @ ..]) = folders
    else {
        return None;
    };
    let is_collection = match above {
        [] => true,
        [.., last] if last.eq_ignore_ascii_case("DefaultCollection") => true,
        // There the host names the collection.
        [_] => !site.ends_with(".visualstudio.com"),
        // A server's default folder.
        [first, _] => first.eq_ignore_ascii_case("tfs") && site != "https://dev.azure.com",
        _ => false,
    };
    Some(
        above
            .iter()
            .copied()
            .chain(is_collection.then_some(name))
            .collect(),
    )
}

/// The API URL, up to where the path to the project, which starts with `first`, takes over.
fn azure_root(api: &Url, first: &str) -> String {
    let folders = api.path().split('/').filter(|folder| !folder.is_empty());
    let own =
        folders.take_while(|folder| *folder != "_apis" && !folder.eq_ignore_ascii_case(first));
    own.fold(api.origin().ascii_serialization(), |root, folder| {
        root + "/" + folder
    })
}

#[cfg(test)]
mod tests {
    use clap::ValueEnum;

    use super::*;

    /// The provider, the clone URL, the API URL or `-`, and the result or `-`.
    const CASES: &str = "
        gitea https://h/git/o/r.git - https://h/git/api/v1/repos/o/r
        gitea ssh://git@h:2222/o/r.git - https://h/api/v1/repos/o/r
        gitea /srv/o/r http://f/api/v1/ http://f/api/v1/repos/o/r
        gitea /srv/o/r - -
        github https://github.com/o/r - https://api.github.com/repos/o/r
        github git@github.com:o/r.git https://api.github.com https://api.github.com/repos/o/r
        github ssh://git@ssh.github.com:443/o/r.git - https://api.github.com/repos/o/r
        github https://acme.ghe.com/o/r.git - https://api.acme.ghe.com/repos/o/r
        github git@h:o/r.git - https://h/api/v3/repos/o/r
        github https://h/o/r.git https://f/api/v3 https://f/api/v3/repos/o/r
        github https://h/r.git - -
        gitlab git@gitlab.com:g/s/r.git - https://gitlab.com/api/v4/projects/g%2Fs%2Fr
        gitlab https://h/lab/g/r.git https://h/lab/api/v4 https://h/lab/api/v4/projects/g%2Fr
        bitbucket-cloud git@bitbucket.org:w/r.git - https://api.bitbucket.org/2.0/repositories/w/r
        bitbucket-data-center https://h/bb/scm/p/r.git - https://h/bb/rest/api/latest/projects/p/repos/r
        bitbucket-data-center ssh://git@h:7999/~me/r.git - https://h/rest/api/latest/projects/~me/repos/r
        azure-devops https://dev.azure.com/o/a%20b/_git/r - https://dev.azure.com/o/a%20b/_apis/git/repositories/r
        azure-devops https://dev.azure.com/o/_git/r - https://dev.azure.com/o/r/_apis/git/repositories/r
        azure-devops git@ssh.dev.azure.com:v3/o/p/r - https://dev.azure.com/o/p/_apis/git/repositories/r
        azure-devops https://o.visualstudio.com/p/_git/r - https://o.visualstudio.com/p/_apis/git/repositories/r
        azure-devops ssh://h/tfs/c/p/_git/r http://h:8080 http://h:8080/tfs/c/p/_apis/git/repositories/r
        azure-devops https://o@dev.azure.com/o/p/_git/_optimized/r https://dev.azure.com/o https://dev.azure.com/o/p/_apis/git/repositories/r
        azure-devops https://dev.azure.com/tfs/p/_git/r - https://dev.azure.com/tfs/p/_apis/git/repositories/r
        azure-devops https://h/c/p/_git/r - https://h/c/p/_apis/git/repositories/r
        azure-devops https://h/c/_git/r - https://h/c/r/_apis/git/repositories/r
        azure-devops https://h/tfs/c/_git/r https://h/tfs/c https://h/tfs/c/r/_apis/git/repositories/r
        azure-devops https://h/ado/DefaultCollection/_git/r - https://h/ado/DefaultCollection/r/_apis/git/repositories/r
        azure-devops ssh://h/c/p/_ssh/r https://h/tfs/c/_apis https://h/tfs/c/p/_apis/git/repositories/r
        azure-devops https://o.visualstudio.com/_git/r - https://o.visualstudio.com/r/_apis/git/repositories/r
        azure-devops https://h/o/r - -";

    #[test]
    fn the_api_follows_from_the_clone_url() {
        for case in CASES.trim().lines() {
            let words: Vec<_> = case.split_whitespace().collect();
            let found = locate(
                Provider::from_str(words[0], false).unwrap(),
                &words[1].parse().unwrap(),
                Url::parse(words[2]).ok().as_ref(),
            );
            assert_eq!(found.as_ref().map_or("-", Url::as_str), words[3], "{case}");
        }
    }
}
