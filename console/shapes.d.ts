// What several of the region's answers have in common. `Api` is in api.d.ts, which
// `scripts/console` generates.

type Answer<Id extends keyof Api.operations> = Api.operations[Id]["responses"][200]["content"];
type Json<Id extends keyof Api.operations> = Answer<Id> extends { "application/json": infer T } ? T : never;

type Page<T> = Omit<Json<"list_nodes">, "items"> & { items: T[] };
type Changed<T> = Omit<Json<"deploy_nodes">, "result"> & { result: T };

/** A row of the list, or a whole node. */
type AnyNode = Api.Row | Api.NodeView;
/** An event, or an entry of the audit log. */
type Entry = (Api.Event | Api.AuditEntry) & Partial<Pick<Api.Event, "mac">>;
/** Only a region serves the console. */
type StatusOfRegion = Api.Status & { region: Api.RegionStatus };
