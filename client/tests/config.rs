use std::fs;
use std::os::unix::fs::PermissionsExt;

use squall_client::config::{Config, Login};
use squall_protocol::access::{Credentials, Hidden};

fn login() -> Login {
    let credentials = Credentials {
        authority: vec![1; 400],
        certificate: vec![2; 400],
        key: Hidden(vec![3; 99]),
    };
    Login { managers: vec!["one.example:7600".into(), "[::1]:7600".into()], credentials }
}

#[test]
fn logins_are_private_and_read_back_however_an_editor_saves_them() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("new/config.yaml");
    Config::update(&path, |config| config.log_in("123", login())).unwrap();
    assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o777, 0o600);
    let edited = format!("\u{feff}{}", fs::read_to_string(&path).unwrap().replace('\n', "\r\n"));
    fs::write(&path, edited).unwrap();
    let config = Config::load(&path).unwrap();
    assert_eq!((config.current.as_deref(), &config.contexts["123"]), (Some("123"), &login()));
}

#[test]
fn updates_at_the_same_time_lose_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let path = &folder.path().join("config.yaml");
    std::thread::scope(|scope| {
        for name in ["a", "b", "c", "d", "e", "f"] {
            scope.spawn(move || {
                Config::update(path, |config| config.log_in(name, login())).unwrap()
            });
        }
    });
    assert_eq!(Config::load(path).unwrap().contexts.len(), 6);
}

#[test]
fn a_newer_or_foreign_file_is_refused_and_left_alone() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("config.yaml");
    for (text, cause) in
        [("version: 2\nother: 1\n", "newer release"), ("key: hush\n", "not a Squall")]
    {
        fs::write(&path, text).unwrap();
        let error = Config::update(&path, |config| config.log_in("a", login())).unwrap_err();
        assert!(
            error.to_string().contains(cause) && !error.to_string().contains("hush"),
            "{error}"
        );
        assert_eq!(fs::read_to_string(&path).unwrap(), text);
    }
}

#[test]
fn a_file_of_format_1_still_reads() {
    let config =
        Config::load(concat!(env!("CARGO_MANIFEST_DIR"), "/golden/config-1.yaml").as_ref());
    let config = config.unwrap();
    assert_eq!((config.current.as_deref(), &config.contexts["prod"]), (Some("prod"), &login()));
}
