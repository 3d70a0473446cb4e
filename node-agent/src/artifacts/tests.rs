use std::os::unix::fs::MetadataExt;

use proptest::prelude::*;
use tar::{EntryType, Header};
use tempfile::TempDir;

use super::unpack::unpack;
use super::*;

/// A type, a name, and the contents or the link's target. Names go in unchecked.
type Item<'a> = (EntryType, &'a str, &'a str);

fn archive(items: &[Item]) -> Vec<u8> {
    let mut builder = tar::Builder::new(Vec::new());
    for &(kind, name, value) in items {
        let mut header = Header::new_gnu();
        let is_link = kind.is_symlink() || kind.is_hard_link();
        let (target, contents) = if is_link { (value, "") } else { ("", value) };
        header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
        header.as_old_mut().linkname[..target.len()].copy_from_slice(target.as_bytes());
        header.set_entry_type(kind);
        header.set_mode(0o6777);
        header.set_size(contents.len() as u64);
        header.set_cksum();
        builder.append(&header, contents.as_bytes()).unwrap();
    }
    zstd::encode_all(&builder.into_inner().unwrap()[..], 1).unwrap()
}

/// Unpacks to `tree`, beside a directory `outside` that holds a file `secret`.
struct Site(TempDir);

impl Site {
    fn new() -> Self {
        let site = Self(tempfile::tempdir().unwrap());
        fs::create_dir(site.path("outside")).unwrap();
        fs::write(site.path("outside/secret"), "kept").unwrap();
        site
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn unpack(&self, archive: &[u8]) -> Result<(), String> {
        let outcome = unpack(archive, &self.path("tree"), None, 1 << 20);
        assert_eq!(fs::read_dir(self.path("")).unwrap().count(), 2);
        assert_eq!(fs::read_dir(self.path("outside")).unwrap().count(), 1);
        assert_eq!(fs::read_to_string(self.path("outside/secret")).unwrap(), "kept");
        assert_eq!(fs::metadata(self.path("outside/secret")).unwrap().nlink(), 1);
        outcome.map_err(|error| format!("{error:#}"))
    }
}

fn refusal(items: &[Item]) -> String {
    Site::new().unpack(&archive(items)).unwrap_err()
}

#[test]
fn files_and_links_arrive_without_special_permissions() {
    let site = Site::new();
    let items = [
        (EntryType::Directory, "./", ""),
        (EntryType::Regular, "bin/run", "text"),
        (EntryType::Directory, "bin", ""),
        (EntryType::Symlink, "soft", "bin/run"),
        (EntryType::Link, "hard", "bin/run"),
    ];
    site.unpack(&archive(&items)).unwrap();
    for name in ["tree/bin/run", "tree/soft", "tree/hard"] {
        assert_eq!(fs::read_to_string(site.path(name)).unwrap(), "text");
        assert_eq!(fs::metadata(site.path(name)).unwrap().mode() & 0o7777, 0o755);
    }
}

#[test]
fn every_way_out_of_the_directory_is_refused() {
    let site = Site::new();
    let absolute = site.path("outside/new");
    let items = [(EntryType::Regular, absolute.to_str().unwrap(), "x")];
    assert!(site.unpack(&archive(&items)).unwrap_err().contains("leads outside"));
    assert!(refusal(&[(EntryType::Regular, "../outside/new", "x")]).contains("leads outside"));
    assert!(refusal(&[(EntryType::Link, "a", "../outside/secret")]).contains("leads outside"));

    let door = (EntryType::Symlink, "door", "../outside");
    assert!(refusal(&[door, (EntryType::Regular, "door/new", "x")]).contains("cannot make"));
    assert!(refusal(&[door, (EntryType::Link, "a", "door/secret")]).contains("hard link"));
    let window = (EntryType::Symlink, "a", "../outside/secret");
    assert!(refusal(&[window, (EntryType::Regular, "a", "x")]).contains("exists"));
    for special in [EntryType::Char, EntryType::Block, EntryType::Fifo] {
        assert!(refusal(&[(special, "a", "")]).contains("use only files"));
    }
}

#[test]
fn an_archive_fills_neither_the_disk_nor_its_inodes_nor_memory() {
    let large = "0".repeat(2 << 20);
    assert!(refusal(&[(EntryType::Regular, "a", &large)]).contains("limit of 1MiB"));
    let names: Vec<_> = (0..100).map(|number| number.to_string()).collect();
    let empty: Vec<_> = names.iter().map(|name| (EntryType::Regular, &name[..], "")).collect();
    assert!(refusal(&empty).contains("limit of 1MiB"));
    let long_name = [(EntryType::GNULongName, "a", &large[..]), (EntryType::Regular, "a", "")];
    assert!(refusal(&long_name).contains("too long"));
}

#[test]
fn a_damaged_archive_is_refused() {
    let whole = archive(&[(EntryType::Regular, "a", "text")]);
    assert!(Site::new().unpack(&whole[..whole.len() / 2]).is_err());
    assert!(Site::new().unpack(b"not an archive").is_err());
}

proptest! {
    #[test]
    fn no_archive_touches_anything_outside(
        items in prop::collection::vec((
            prop::sample::select(&[EntryType::Regular, EntryType::Directory, EntryType::Symlink, EntryType::Link][..]),
            "(a|b|c|\\.)(/(a|b|\\.\\.|secret)){0,2}",
            "(a|b|\\.\\.|\\.\\./outside)(/secret)?",
        ), 1..6)
    ) {
        let items: Vec<_> = items.iter().map(|(kind, name, value)| (*kind, &name[..], &value[..])).collect();
        // `Site` checks the outside, whether or not the archive is accepted.
        let _ = Site::new().unpack(&archive(&items));
    }
}

#[test]
fn the_cache_drops_the_longest_idle_and_never_what_is_in_use() {
    let root = tempfile::tempdir().unwrap();
    let (data, cache) = (DataDir::open(root.path()).unwrap(), Cache::default());
    let directory = data.tenants().join("1/artifacts");
    fs::create_dir_all(&directory).unwrap();
    let paths = ["used", "old", "recent"].map(|name| directory.join(name));
    paths.iter().for_each(|path| fs::write(path, "x").unwrap());
    cache.survey(&data).unwrap();
    let [_used, old, recent] = paths.clone().map(|path| cache.lease(path));
    drop(old);
    drop(recent);
    cache.trim_to(&data, MIN_ENTRY_BYTES);
    assert_eq!(paths.map(|path| path.exists()), [true, false, true]);
    assert_eq!(fs::read_dir(data.trash()).unwrap().count(), 0);
}

#[test]
fn any_damage_to_a_cached_tree_is_noticed() {
    let items = [(EntryType::Regular, "bin/run", "text"), (EntryType::Symlink, "soft", "bin/run")];
    let damages: [fn(&Path); 4] = [
        |tree| fs::write(tree.join("bin/run"), "test").unwrap(),
        |tree| fs::remove_file(tree.join("soft")).unwrap(),
        |tree| fs::write(tree.join("extra"), "").unwrap(),
        |tree| fs::write(seal::path_of(tree), "").unwrap(),
    ];
    for damage in damages {
        let (site, artifact) = (Site::new(), Artifact::Files(BlobHash([0; 32])));
        site.unpack(&archive(&items)).unwrap();
        let tree = site.path("tree");
        seal::write(&tree, &tree).unwrap();
        assert!(verify(artifact, &tree, None).is_some());
        damage(&tree);
        assert_eq!(verify(artifact, &tree, None), None);
    }
}
