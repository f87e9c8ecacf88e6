//! Serves a node's virtual CD to its BMC. It holds no secret, so anybody may read it.

use super::{BootService, Denial, Visitor};
use crate::media::Media;
use rackd_boot::medium::{SCRIPT_BYTES, blanks, script};
use rackd_http::Source;

impl BootService {
    /// Call it when a boot has used up the BMC's order, or the next may need another.
    pub(super) fn tend_drive(&self, visitor: &Visitor) {
        if let Some(node) = &visitor.node
            && self.ledger.view().site.boots_from_media(&node.spec)
        {
            self.power.tend_drive(node.id);
        }
    }

    /// The stored image, with the node's scripts in its blank files.
    pub(super) fn medium(&self, path: &str) -> Result<Source, Denial> {
        let (mac, servers, image) = {
            let view = self.ledger.view();
            let (node, image) = Media::find(&view, path).ok_or(Denial::NotFound)?;
            let servers = self.power.media.servers_for(&view, node);
            (node.spec.mac, servers, image)
        };
        let image = self.cached(image)?;
        let (mut parts, mut done) = (Vec::new(), 0);
        for (at, dialect) in blanks(&image) {
            let script = script(dialect, mac, &servers).map_err(Denial::not_yet)?;
            parts.extend([image.slice(done..at), script.into()]);
            done = at + SCRIPT_BYTES;
        }
        parts.push(image.slice(done..));
        Ok(Source::joined(parts))
    }
}
