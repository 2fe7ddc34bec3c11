// The JSON of /api/v1/console. `api/src/console` makes it.

/** An exact number, as text. */
export type Decimal = `${number}`;
/** ISO 8601. */
export type Moment = string;
export type Status = "Free" | "Reserved" | "Booked" | "Sold" | "Hidden";
export type Source = "TalentSync" | "Crm";

export interface Freshness {
  readAt: Moment;
  committedAt: Moment | null;
  newestEventAt: Moment | null;
  caughtUp: boolean;
  running: boolean;
}

export interface Answer {
  freshness: Freshness;
}

export interface Measures extends Record<Lowercase<Status> | "total", number> {
  minPrice: Decimal | null;
  maxPrice: Decimal | null;
  minArea: Decimal | null;
  maxArea: Decimal | null;
  avgPricePerM2: Decimal | null;
  sellThrough: Decimal | null;
}

export interface MarketRow extends Measures {
  id: string;
  name: string | null;
  currency: string | null;
  region?: string | null;
  city?: string | null;
  developer?: string | null;
  medianPricePerM2?: Decimal | null;
}

/** The names of a project's places, or of a list's filters. */
export type Places = Record<"regionId" | "region" | "city" | "developer", string | null>;

export interface Market extends Answer, Places {
  rows: MarketRow[];
  maxRows: number;
  projectsWithoutRegion: number;
}

export interface Flat {
  id: string;
  number: string | null;
  floor: number | null;
  section: string | null;
  rooms: number | null;
  status: Status;
  price: Decimal | null;
  area: Decimal | null;
}

export interface Building {
  id: string;
  name: string;
  constructionStatus: string | null;
  completionDate: string | null;
  total: number;
  free: number;
}

export interface MonthlySales {
  month: string;
  currency: string | null;
  sold: number;
  area: Decimal;
  revenue: Decimal;
  cancellations: number;
}

export interface Project extends Answer, Measures, Places {
  id: string;
  name: string;
  address: string | null;
  class: string | null;
  constructionStatus: string | null;
  currency: string | null;
  cityId: string | null;
  developerId: string;
  medianPricePerM2: Decimal | null;
  byRooms: (Measures & { rooms: number | null })[];
  sales: MonthlySales[];
  buildings: Building[];
  buildingId: string | null;
  page: number | null;
  pages: number | null;
  flats: Flat[];
}

export interface Prices extends Answer {
  total: number;
  sampled: number;
  days: { day: string; pricePerM2: Decimal | null }[];
}

export interface FlatDetails extends Answer, Flat {
  building: string | null;
  currency: string | null;
  livingArea: Decimal | null;
  pricePerM2: Decimal | null;
  talentPrice: Decimal | null;
  views: string[];
  statusSource: Source;
  holdExpiresAt: Moment | null;
  /** Newest first, as are `sales`. */
  prices: { at: Moment; price: Decimal | null; oldPrice: Decimal | null; source: Source }[];
  sales: { at: Moment; units: number; price: Decimal | null; currency: string | null; source: Source }[];
  maxChanges: number;
}

export interface Sample {
  at: number;
  recordsPerSecond: number;
  lagSeconds: number | null;
  unreadRecords: number | null;
  unreadHistoryRecords: number;
}

export interface Letter {
  id: number;
  code: string;
  topic: string | null;
  entityId: string | null;
  projectId: string | null;
  detail: string;
  openedAt: Moment;
  why: string;
  next: string;
}

export interface Operations extends Answer {
  kafka: "up" | "down" | "not configured";
  history: { samples: Sample[]; backfillRecords: number };
  waits: { parentType: string; parentId: string; state: string; children: number; since: Moment; deadlineAt: Moment }[];
  letters: Letter[];
  /** The part of `talent-sync status --json` that the console reads. */
  status: {
    running: boolean;
    paused: boolean;
    lagSeconds: number | null;
    unreadRecords: number | null;
    unreadHistoryRecords: number;
    partitions: { topic: string; unreadHistory: number }[];
    problems: { topic: string; detail: string }[];
    waitingEntities: number;
    waits: Record<"Waiting" | "Expired", number>;
    openDeadLetters: Record<string, number>;
    outboxMessages: number;
    outboxAgeSeconds: number;
    parkedMessages: number;
    inboxEntries: number;
    blockers: { pid: number; user: string | null; blockingSeconds: number }[];
    absentPeers: string[];
  };
}
