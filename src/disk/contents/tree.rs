//! A folder of the image, seen as `/`. No symbolic link leads out of it.

use super::readers::{ENTRIES, Kind, Reader, guarded};
use std::{cell::RefCell, io, rc::Rc};

/// Linux's limits on a path.
const LINKS: u32 = 40;
const PATH_BYTES: usize = 4096;
/// The list of a kernel's built-in modules, the longest text that is read, has 20 kB.
const TEXT_BYTES: usize = 256 << 10;

#[derive(Clone)]
pub(super) struct Tree {
    reader: Rc<RefCell<Box<dyn Reader>>>,
    /// Empty for the file system's own root.
    base: String,
}

impl Tree {
    pub(super) fn new(reader: Box<dyn Reader>) -> Self {
        Self {
            reader: Rc::new(RefCell::new(reader)),
            base: String::new(),
        }
    }

    /// Where `path` lies in the file system, and what is there.
    fn resolve(&self, path: &str) -> io::Result<Option<(String, Kind)>> {
        let parts = |path: &str| path.rsplit('/').map(String::from).collect::<Vec<_>>();
        let (mut at, mut ahead) = (self.base.clone(), parts(path));
        let (mut kind, mut links) = (Kind::Folder, 0);
        let mut reader = self.reader.borrow_mut();
        while let Some(part) = ahead.pop() {
            match part.as_str() {
                _ if kind != Kind::Folder => return Ok(None),
                "" | "." => {}
                ".." => at.truncate(at.rfind('/').unwrap_or(0).max(self.base.len())),
                _ => {
                    let next = format!("{at}/{part}");
                    match guarded(|| reader.kind(&next))? {
                        None => return Ok(None),
                        Some(Kind::Link) => {
                            let target = guarded(|| reader.link(&next))?;
                            links += 1;
                            if links > LINKS || target.len() > PATH_BYTES {
                                return Ok(None);
                            }
                            if target.starts_with(b"/") {
                                at.clone_from(&self.base);
                            }
                            ahead.extend(parts(&String::from_utf8_lossy(&target)));
                        }
                        Some(found) => (at, kind) = (next, found),
                    }
                }
            }
        }
        Ok(Some((at, kind)))
    }

    pub(super) fn has(&self, path: &str) -> io::Result<bool> {
        Ok(self.resolve(path)?.is_some())
    }

    pub(super) fn subtree(&self, path: &str) -> io::Result<Option<Self>> {
        let folder = self.resolve(path)?.filter(|it| it.1 == Kind::Folder);
        let reader = self.reader.clone();
        Ok(folder.map(|(base, _)| Self { reader, base }))
    }

    /// The names at its top, in order. A folder, but no link to one, comes with its tree.
    pub(super) fn entries(&self) -> io::Result<Vec<(String, Option<Self>)>> {
        let path = if self.base.is_empty() {
            "/"
        } else {
            &self.base
        };
        let mut found = guarded(|| self.reader.borrow_mut().list(path))?;
        if found.len() > ENTRIES || path.len() > PATH_BYTES {
            return Err(io::Error::other("a folder is too large, or too deep"));
        }
        found.sort();
        let entries = found.into_iter().filter_map(|(name, is_folder)| {
            let name = String::from_utf8(name).ok()?;
            let tree = is_folder.then(|| Self {
                reader: self.reader.clone(),
                base: format!("{}/{name}", self.base),
            });
            (name != "." && name != "..").then_some((name, tree))
        });
        Ok(entries.collect())
    }

    /// The same of a folder within it. One that is not there is empty.
    pub(super) fn list(&self, path: &str) -> io::Result<Vec<(String, Option<Self>)>> {
        (self.subtree(path)?).map_or(Ok(Vec::new()), |folder| folder.entries())
    }

    /// Up to `length` of a file's first bytes.
    pub(super) fn head(&self, path: &str, length: usize) -> io::Result<Option<Vec<u8>>> {
        let Some((path, Kind::Other)) = self.resolve(path)? else {
            return Ok(None);
        };
        let (mut bytes, mut filled) = (vec![0; length], 0);
        let mut reader = self.reader.borrow_mut();
        while filled < length {
            match guarded(|| reader.read(&path, filled as u64, &mut bytes[filled..]))? {
                0 => break,
                more => filled += more,
            }
        }
        bytes.truncate(filled);
        Ok(Some(bytes))
    }

    pub(super) fn text(&self, path: &str) -> io::Result<Option<String>> {
        match self.head(path, TEXT_BYTES + 1)? {
            Some(bytes) if bytes.len() > TEXT_BYTES => {
                Err(io::Error::other(format!("{path} is too long")))
            }
            bytes => Ok(bytes.map(|it| String::from_utf8_lossy(&it).into_owned())),
        }
    }
}
