use std::fs;

use super::*;

fn put(store: &Store, bytes: &[u8], pin: &Pin) -> Hash {
    let (draft, hash) = (store.draft(), blake3::hash(bytes).into());
    fs::write(&draft, bytes).unwrap();
    store.insert(draft, hash, pin).unwrap();
    hash
}

fn pin(name: &str) -> Pin {
    Pin(name.into())
}

#[test]
fn a_blob_stays_until_its_last_pin_goes_even_across_a_restart() {
    let folder = tempfile::tempdir().unwrap();
    let store = Store::open(folder.path(), 0).unwrap();
    let blob = put(&store, b"shared", &pin("a"));
    assert!(store.claim(blob, &pin("b")).unwrap());

    let store = Store::open(folder.path(), 0).unwrap();
    store.release(&pin("a"), false).unwrap();
    assert!(store.path(blob).exists());
    store.release(&pin("b"), true).unwrap();
    assert!(!store.path(blob).exists());
    assert!(Store::open(folder.path(), 0).unwrap().pins().is_empty());
}

#[test]
fn the_cache_keeps_what_was_used_last() {
    let folder = tempfile::tempdir().unwrap();
    let store = Store::open(folder.path(), 8).unwrap();
    let blobs = [b"1111", b"2222", b"3333"].map(|bytes| put(&store, bytes, &pin("a")));
    store.claim(blobs[0], &pin("a")).unwrap();
    store.release(&pin("a"), true).unwrap();
    assert_eq!(blobs.map(|blob| store.has(blob)), [true, false, true]);
}

#[test]
fn a_damaged_copy_is_dropped_and_can_be_replaced() {
    let folder = tempfile::tempdir().unwrap();
    let blob = put(&Store::open(folder.path(), 0).unwrap(), b"right", &pin("a"));
    let store = Store::open(folder.path(), 0).unwrap();
    fs::write(store.path(blob), b"wrong").unwrap();
    assert!(!store.claim(blob, &pin("a")).unwrap());
    assert!(!store.has(blob));

    put(&store, b"right", &pin("b"));
    store.release(&pin("b"), false).unwrap();
    assert!(store.read(blob, true).unwrap().is_some(), "the first pin still holds");
    store.release(&pin("a"), false).unwrap();
    assert!(!store.path(blob).exists());
}
