//! Web servers on loopback, each of which sends every URL that is no script to one application.

use std::fs;
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

use crate::machine::{free_port, scratch, tool};
use crate::workload::source;
use crate::{Process, cmd, run, wait_until};

const APACHE_MODULES: &str = "/usr/lib/apache2/modules";
const MEDIAWIKI: &str = "/usr/share/mediawiki";

/// What readers and their browsers ask of a wiki.
pub const WIKI_URLS: [&str; 6] = [
    "/wiki/Main_Page",
    "/wiki/Special:RecentChanges",
    "/wiki/Special:Search?search=help&fulltext=1",
    "/index.php?title=Main_Page&action=history",
    "/api.php?action=parse&page=Main_Page&format=json",
    "/load.php?modules=startup&only=scripts",
];

pub struct Site {
    /// The application's processes are this one and its children.
    pub server: Process,
    pub url: String,
    pub folder: TempDir,
    _front: Option<Process>,
}

impl Site {
    /// Starts a server that speaks HTTP on the port that it is given.
    pub fn direct(command: impl FnOnce(&Path, u16) -> Command) -> Self {
        let (folder, port) = (scratch(), free_port());
        Self::listening(
            Process::start(command(folder.path(), port)),
            None,
            port,
            folder,
        )
    }

    fn listening(server: Process, front: Option<Process>, port: u16, folder: TempDir) -> Self {
        let has_socket = || front.is_none() || folder.path().join("socket").exists();
        wait_until(|| {
            TcpStream::connect(("127.0.0.1", port))
                .ok()
                .filter(|_| has_socket())
        })
        .unwrap_or_else(|| panic!("the site never came up:\n{}", server.stderr()));
        Self {
            server,
            url: format!("http://127.0.0.1:{port}"),
            folder,
            _front: front,
        }
    }

    /// nginx before PHP-FPM, with two workers.
    pub fn fpm(root: &Path, options: &[&str]) -> Self {
        Self::fpm_in(scratch(), root, options)
    }

    fn fpm_in(folder: TempDir, root: &Path, options: &[&str]) -> Self {
        let (here, settings) = (folder.path().display(), folder.path().join("fpm.conf"));
        let pool = format!(
            "[global]\nerror_log = {here}/fpm.log\n\
             [site]\nlisten = {here}/socket\npm = static\npm.max_children = 2\n\
             env[SITE_FOLDER] = {here}\n"
        );
        fs::write(&settings, pool).unwrap();
        let mut fpm = cmd!(tool("php-fpm8.2"), "-F", "-R", "-y", settings);
        fpm.args(options);
        Self::behind_nginx(fpm, root, folder)
    }

    /// nginx before the FastCGI server of a `php-cgi`.
    pub fn cgi(program: &Path, root: &Path) -> Self {
        let folder = scratch();
        let mut cgi = cmd!(program, "-n", "-b", folder.path().join("socket"));
        cgi.env("PHP_FCGI_MAX_REQUESTS", "0");
        Self::behind_nginx(cgi, root, folder)
    }

    fn behind_nginx(workers: Command, root: &Path, folder: TempDir) -> Self {
        let (port, here) = (free_port(), folder.path().display());
        let temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"];
        let temporary = (temporary.map(|kind| format!("{kind}_temp_path temp;"))).concat();
        let config = format!(
            "daemon off; master_process off; pid nginx.pid; events {{}}
             http {{ access_log off; {temporary} server {{ listen 127.0.0.1:{port}; root {root:?};
                 location / {{ rewrite ^ /index.php last; }}
                 location ~ \\.php$ {{
                     include /etc/nginx/fastcgi.conf; fastcgi_pass unix:{here}/socket;
                 }}
             }} }}"
        );
        fs::write(folder.path().join("nginx.conf"), config).unwrap();
        let mut nginx = cmd!(tool("nginx"), "-p", folder.path());
        nginx.args(["-c", "nginx.conf", "-e", "stderr"]);
        let (workers, nginx) = (Process::start(workers), Process::start(nginx));
        Self::listening(workers, Some(nginx), port, folder)
    }

    /// Apache with PHP's module. Its workers give up root, so they get a copy of the script.
    pub fn apache(script: &Path) -> Self {
        let php = Path::new(APACHE_MODULES).join("libphp8.2.so");
        Self::apache_with("prefork", &php, |folder| {
            fs::copy(script, folder.join("index.php")).unwrap();
        })
    }

    /// With this MPM and this module. `fill` writes `index.php`, and any `php.ini`.
    pub fn apache_with(mpm: &str, php: &Path, fill: impl FnOnce(&Path)) -> Self {
        Self::direct(|folder, port| {
            fill(folder);
            let modules = [&format!("mpm_{mpm}"), "authz_core", "rewrite"];
            let load = |name| format!("LoadModule {name}_module {APACHE_MODULES}/mod_{name}.so\n");
            let config = modules.map(load).concat()
                + &format!(
                    "LoadModule php_module {php:?}\n\
                     Listen 127.0.0.1:{port}\nServerName localhost\nUser nobody\nGroup nogroup\n\
                     PidFile apache.pid\nErrorLog apache.log\nDocumentRoot {folder:?}\n\
                     PHPIniDir {folder:?}\nKeepAlive Off\nServerLimit 2\nMaxRequestWorkers 2\n\
                     <Directory {folder:?}>\nRewriteEngine On\nRewriteRule ^ index.php [END]\n\
                     </Directory>\n<Files index.php>\nSetHandler application/x-httpd-php\n</Files>\n"
                );
            fs::write(folder.join("apache.conf"), config).unwrap();
            let mut apache = cmd!(tool("apache2"), "-DFOREGROUND", "-d", folder);
            apache
                .args(["-f", "apache.conf"])
                .env("PHP_INI_SCAN_DIR", "");
            apache
        })
    }

    /// A new wiki under PHP-FPM. See `workloads/requests/wiki.php` for its log.
    pub fn mediawiki() -> Self {
        let folder = scratch();
        let installer = format!("{MEDIAWIKI}/maintenance/install.php");
        let mut install = cmd!(tool("php8.2"), installer, "--dbtype=sqlite");
        install.args(["--pass=a long password", "--server=http://127.0.0.1"]);
        for option in ["--dbpath", "--confpath"] {
            install.arg(option).arg(folder.path());
        }
        install.args(["--scriptpath=", "Wiki", "admin"]);
        run(install);
        let path = folder.path().join("LocalSettings.php");
        let more = "$wgArticlePath = '/wiki/$1'; $wgServer = WebRequest::detectServer(); \
                    $wgJobRunRate = 0; $wgPingback = false; $wgTmpDirectory = __DIR__;\n";
        fs::write(&path, fs::read_to_string(&path).unwrap() + more).unwrap();
        let prepend = source("requests/wiki.php");
        let prepend = format!("-dauto_prepend_file={}", prepend.display());
        let site = Self::fpm_in(folder, &PathBuf::from(MEDIAWIKI), &[&prepend]);
        // It fills its caches.
        site.request(&WIKI_URLS, 1, &[]);
        site
    }

    /// Asks for all of the URLs, `rounds` times. `options` are curl's.
    pub fn request(&self, urls: &[&str], rounds: usize, options: &[&str]) {
        let mut curl = cmd!(tool("curl"), "--disable", "--silent", "--show-error");
        curl.args(["--fail", "--fail-early", "--noproxy", "*"]);
        let all = urls.iter().cycle().take(rounds * urls.len());
        curl.args(options)
            .args(all.map(|url| format!("{}{url}", self.url)));
        run(curl);
    }
}
