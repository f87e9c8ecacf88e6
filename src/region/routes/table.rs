//! Every route of the API, with the least role that it needs. The router and the
//! OpenAPI document are both made from this table.
//!
//! After a change, run `rackctl schema api > docs/openapi.json`.

use super::{
    admin, clusters, diagnosis, events, netbox, nodes, overview, power, resources, site, steps,
    stream,
};
use crate::Region;
use rackd_http::openapi::Route;
use rackd_protocol::api::TokenRole::{Admin, Operator, Viewer};
use std::sync::Arc;

/// The routes under each of the document's tags.
#[rustfmt::skip]
pub(super) fn table() -> Vec<(&'static str, Vec<Route<Arc<Region>>>)> {
    vec![
        ("site", vec![
            Route::new(Viewer, "GET /v1/site", "get_site", site::live,
                "Show the live site. Its declaration can be changed, and given to `plan` and \
                 `apply`."),
            Route::new(Viewer, "POST /v1/site/plan", "plan_site", site::plan,
                "Show what applying a declaration would change."),
            Route::new(Operator, "POST /v1/site/apply", "apply_site", site::apply,
                "Apply a declaration. Upload its files first. It never deploys, erases or \
                 powers anything."),
        ]),
        ("resources", resources::table()),
        ("nodes", vec![
            Route::new(Viewer, "GET /v1/nodes", "list_nodes", nodes::list,
                "List nodes, by name.").on_racks(),
            Route::new(Viewer, "GET /v1/nodes/{node}", "get_node", nodes::show,
                "Show one node.").on_racks(),
            Route::new(Operator, "POST /v1/actions/declare", "declare_nodes", nodes::declare,
                "Declare nodes. One that has a known MAC updates that node."),
            Route::new(Operator, "POST /v1/actions/accept", "accept_nodes", nodes::accept,
                "Accept machines that have enlisted.").on_racks(),
            Route::new(Operator, "POST /v1/actions/reject", "reject_nodes", nodes::reject,
                "Reject machines that have enlisted. Racks then ignore them."),
            Route::new(Operator, "POST /v1/actions/set", "set_nodes", nodes::set,
                "Change the settings of nodes that no site file owns.").checks_tag(),
            Route::new(Operator, "POST /v1/actions/allocate", "allocate_nodes", nodes::allocate,
                "Take ready nodes for one owner, all or none. Nobody else is given them until \
                 they are released. Too few is a conflict.").checks_tag(),
            Route::new(Operator, "POST /v1/actions/deploy", "deploy_nodes", nodes::deploy,
                "Deploy nodes. A disk image or an installer destroys what their disks hold. A \
                 node that is deploying is left alone, and so is a deployed one without \
                 `redeploy`.").on_racks().checks_tag(),
            Route::new(Operator, "POST /v1/actions/abort", "abort_nodes", nodes::abort,
                "Stop deployments, erases and inspections. A rack in `racks_away` may still be carrying them \
                 out.").on_racks().checks_tag(),
            Route::new(Operator, "POST /v1/actions/release", "release_nodes", nodes::release,
                "Make nodes ready again, and erase their disks if asked. An allocation ends \
                 with the erase, or at once if there is none.").checks_tag(),
            Route::new(Operator, "POST /v1/actions/adopt", "adopt_nodes", nodes::adopt,
                "Mark machines in service as deployed and protected. Nothing is written to \
                 them.").checks_tag(),
            Route::new(Operator, "POST /v1/actions/rescue", "rescue_nodes", nodes::rescue,
                "Boot nodes into a system in RAM that has SSH, or end that.").checks_tag(),
            Route::new(Operator, "POST /v1/actions/inspect", "inspect_nodes", steps::inspect,
                "Start idle nodes from the network, take their inventory again, and run steps. A \
                 step that writes destroys what their disks hold.").checks_tag(),
            Route::new(Operator, "POST /v1/actions/overrule", "overrule_steps", steps::overrule,
                "Let nodes be deployed and allocated although they have failed steps.").checks_tag(),
            Route::new(Operator, "GET /v1/nodes/{node}/logs", "list_node_logs", steps::logs,
                "List what a node has printed, from old to new. Its rack keeps the \
                 lines.").on_racks().checks_tag().cursor_is_id(),
            Route::new(Operator, "POST /v1/actions/delete", "delete_nodes", nodes::delete,
                "Forget nodes. It is refused for those that are in service, allocated, protected \
                 or in the site file.").checks_tag(),
        ]),
        ("power", vec![
            Route::new(Viewer, "POST /v1/power/status", "get_power", power::status,
                "Ask whether nodes are on. It takes up to 64, and nothing is cached.").on_racks(),
            Route::new(Operator, "POST /v1/actions/power", "set_power", power::switch,
                "Switch the power of nodes. `off` cuts it, with no shutdown.").on_racks().checks_tag(),
            Route::new(Operator, "POST /v1/actions/compose", "compose_nodes", power::compose,
                "Make the VMs of nodes. It takes up to 64.").checks_tag(),
            Route::new(Operator, "POST /v1/actions/decompose", "decompose_nodes", power::decompose,
                "Destroy the VMs of nodes, with their disks. It takes up to 64.").checks_tag(),
        ]),
        ("serial", vec![
            Route::new(Operator, "POST /v1/nodes/{node}/console", "open_console", super::serial::open,
                "Open a session at a node's serial console. The audit log records it. The rack \
                 connects at the session's first exchange.").on_racks().checks_tag(),
            Route::new(Operator, "POST /v1/nodes/{node}/console/exchange", "use_console", super::serial::exchange,
                "Type at a serial console, and read its output. Keep one call with `after` \
                 waiting, and send keys in others. A session that the rack does not have is \
                 `ended`.").on_racks().checks_tag(),
        ]),
        ("clusters", vec![
            Route::new(Viewer, "GET /v1/clusters", "list_clusters", clusters::list,
                "List clusters, by name."),
            Route::new(Viewer, "GET /v1/clusters/{name}", "get_cluster", clusters::show,
                "Show one cluster."),
            Route::new(Operator, "POST /v1/clusters/{name}/advance", "advance_cluster", clusters::advance,
                "Check the first stage that is not done. If it passes, that is recorded, and \
                 its `release` roles are released. To bring a cluster up, compose and deploy \
                 the nodes of each stage in turn, and repeat this until that stage is `ready`."),
            Route::new(Operator, "POST /v1/clusters/{name}/down", "take_cluster_down", clusters::down,
                "Take a cluster down. Its nodes are released, its VMs destroyed with their \
                 disks, and its other machines powered off."),
            Route::new(Admin, "POST /v1/clusters/{name}/render", "render_cluster", clusters::render,
                "Fill in a cluster's templates. The answer has each file's text, by name, and \
                 may hold secrets."),
        ]),
        ("netbox", vec![
            Route::new(Operator, "POST /v1/netbox/sync", "sync_netbox", netbox::sync,
                "Declare nodes from the devices and VMs that the site's filter selects, all or \
                 none. If NetBox fails, the answer is 503, and no node is changed."),
            Route::new(Operator, "POST /v1/netbox/write-back", "write_back_to_netbox", netbox::write_back,
                "Record nodes' serial numbers, MACs or status in NetBox. After a failure, another \
                 call makes the changes that are left."),
            Route::new(Viewer, "GET /v1/netbox/addresses", "list_netbox_addresses", netbox::addresses,
                "List the addresses that were allocated by name, oldest first. It asks NetBox.").may_conflict(),
            Route::new(Operator, "POST /v1/netbox/allocate", "allocate_netbox_address", netbox::allocate,
                "Record a free address of a subnet in NetBox, to give to a node or a plane. The \
                 same subnet and name give the same address again, so it is safe to repeat."),
            Route::new(Operator, "POST /v1/netbox/release", "release_netbox_address", netbox::release,
                "Delete an allocated address from NetBox. It is refused while the address is in \
                 use. The answer lists what was deleted, which is nothing the second time."),
        ]),
        ("diagnosis", vec![
            Route::new(Viewer, "GET /v1/status", "get_status", super::status,
                "Show the daemon's roles, racks, link and backlog.").on_racks(),
            Route::new(Viewer, "GET /v1/why/{node}", "explain_boot", diagnosis::why,
                "Tell how a machine's boot went, and why it stopped. Any MAC will do, even one \
                 that never became a node.").on_racks(),
            Route::new(Viewer, "GET /v1/doctor", "check_racks", diagnosis::doctor,
                "Have the racks check themselves.").on_racks(),
            Route::new(Viewer, "GET /v1/overview", "list_overviews", overview::list,
                "Ask each rack for its pool use, the machines at each stage of a boot, and its \
                 images."),
            Route::new(Viewer, "GET /v1/leases", "list_leases", diagnosis::leases,
                "List leases, by address. They come from the racks themselves, so those of a \
                 rack that is away are missing.").on_racks(),
        ]),
        ("events", vec![
            Route::new(Viewer, "GET /v1/events", "list_events", events::list,
                "List events, from old to new. The last million are kept.").cursor_is_id(),
            Route::new(Viewer, "GET /v1/events/stream", "stream_events", stream::events,
                "Follow events as they happen. Each server-sent event has the `id` of an event, \
                 and that event as its `data`. By default the stream starts with the next to \
                 happen. A comment comes every 15 s while nothing else does. If the token is \
                 revoked or expires, or the daemon stops, a last event called `end` has an \
                 error as its `data`. A process serves 256 streams at most, and drops a reader \
                 that stalls for 30 s."),
            Route::new(Viewer, "GET /v1/audit", "list_audit_entries", admin::audit,
                "List the changes that people made, newest first.").cursor_is_id(),
        ]),
        ("images", vec![
            Route::new(Operator, "POST /v1/blobs", "upload_file", site::upload,
                "Upload a file for an image or a declaration. One that nothing refers to is \
                 removed after a day."),
            Route::new(Viewer, "GET /v1/images", "list_images", site::images,
                "List images, by name."),
            Route::new(Viewer, "GET /v1/images/{name}", "get_image", site::image,
                "Show one image."),
            Route::new(Operator, "PUT /v1/images/{name}", "put_image", site::put_image,
                "Add or replace an image. Upload its files first, and give it the same name as \
                 in the path."),
            Route::new(Operator, "DELETE /v1/images/{name}", "delete_image", site::remove_image,
                "Remove an image that no profile uses."),
        ]),
        ("racks", vec![
            Route::new(Viewer, "GET /v1/racks", "list_racks", admin::racks,
                "List the racks that have joined, by name."),
            Route::new(Viewer, "GET /v1/racks/{name}", "get_rack", admin::rack,
                "Show one rack that has joined."),
            Route::new(Admin, "POST /v1/racks/{name}/join-token", "invite_rack", admin::invite,
                "Make a token with which a rack can join, once. It replaces any earlier one for \
                 that rack."),
            Route::new(Admin, "DELETE /v1/racks/{name}/join-token", "uninvite_rack", admin::uninvite,
                "Revoke a rack's join token. The answer says whether it had one that was still good."),
            Route::new(Admin, "DELETE /v1/racks/{name}", "delete_rack", admin::remove_rack,
                "Remove a rack, and revoke its certificate."),
        ]),
        ("administration", vec![
            Route::new(Operator, "GET /v1/secrets", "list_secrets", admin::secrets,
                "List secrets, by name. A value is never shown."),
            Route::new(Operator, "GET /v1/secrets/{name}", "get_secret", admin::secret,
                "Show one secret, without its value."),
            Route::new(Admin, "PUT /v1/secrets/{name}", "put_secret", admin::put_secret,
                "Set a secret."),
            Route::new(Admin, "DELETE /v1/secrets/{name}", "delete_secret", admin::remove_secret,
                "Remove a secret that no deployment, webhook, package proxy or NetBox uses."),
            Route::new(Admin, "POST /v1/nodes/{node}/recovery-keys", "read_recovery_keys", admin::recovery_keys,
                "Show the keys that open a node's encrypted volumes without its TPM. The audit \
                 log records it. A node that was deleted is named by its boot MAC."),
            Route::new(Admin, "GET /v1/tokens", "list_tokens", admin::tokens,
                "List tokens, oldest first."),
            Route::new(Admin, "POST /v1/tokens", "create_token", admin::create_token,
                "Make a token."),
            Route::new(Admin, "DELETE /v1/tokens/{id}", "revoke_token", admin::revoke_token,
                "Revoke a token. Requests and streams that are under way with it end too."),
            Route::new(Admin, "GET /v1/backup", "get_backup", admin::backup,
                "Download a backup of the whole region, secrets included. A failure on the way \
                 shows only inside the bytes, so prefer `rackctl backup`, which checks them."),
            Route::new(Viewer, "GET /v1/ca", "get_ca", admin::authority,
                "Show the certificate of the region's CA."),
            Route::new(Viewer, "GET /v1/openapi.json", "get_openapi", super::describe,
                "Show this document."),
        ]),
    ]
}
