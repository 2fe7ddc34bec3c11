-- The replica. It has no foreign keys: the dataflow's joins already guarantee them, and checking
-- them again would cut the speed of COPY to a third.
CREATE SCHEMA chessboard;

-- The defaults serve PIN's own developers. The sync names every column that it owns.
CREATE TABLE chessboard.developers (
    id uuid PRIMARY KEY DEFAULT gen_random_uuid(),
    external_talent_id uuid UNIQUE,
    tenant_id uuid NOT NULL,
    sync_source text NOT NULL DEFAULT 'Manual' CHECK (sync_source IN ('TalentChessboard', 'Manual')),
    created_by_user_id text NOT NULL DEFAULT current_user,
    replica_version bigint,
    last_synced_at timestamptz,
    name text NOT NULL,
    inn text,
    website text,
    -- PIN's
    description text,
    status text NOT NULL DEFAULT 'Draft',
    legal_info jsonb
);
CREATE INDEX ON chessboard.developers (id) WHERE sync_source = 'Manual';

CREATE TABLE chessboard.projects (
    id uuid PRIMARY KEY,
    external_talent_id uuid NOT NULL,
    tenant_id uuid NOT NULL,
    sync_source text NOT NULL,
    created_by_user_id text NOT NULL,
    replica_version bigint NOT NULL,
    last_synced_at timestamptz NOT NULL,
    developer_id uuid NOT NULL,
    name text NOT NULL,
    type text,
    class text,
    construction_status text,
    address text,
    country_id smallint NOT NULL,
    city_id bigint,
    currency_id smallint,
    region_id bigint,
    country_name text,
    region_name text,
    city_name text,
    currency_code text,
    -- PIN's
    description text,
    status text NOT NULL DEFAULT 'Draft',
    financing jsonb,
    legal_info jsonb,
    highlights jsonb
);
CREATE INDEX ON chessboard.projects (developer_id);

CREATE TABLE chessboard.buildings (
    id uuid PRIMARY KEY,
    external_talent_id uuid NOT NULL,
    tenant_id uuid NOT NULL,
    sync_source text NOT NULL,
    created_by_user_id text NOT NULL,
    replica_version bigint NOT NULL,
    last_synced_at timestamptz NOT NULL,
    project_id uuid NOT NULL,
    name text NOT NULL,
    floors integer,
    construction_status text,
    completion_date date,
    -- PIN's
    description text
);
CREATE INDEX ON chessboard.buildings (project_id);

CREATE TABLE chessboard.layout_groups (
    id uuid PRIMARY KEY,
    external_talent_id uuid NOT NULL,
    tenant_id uuid NOT NULL,
    sync_source text NOT NULL,
    created_by_user_id text NOT NULL,
    replica_version bigint NOT NULL,
    last_synced_at timestamptz NOT NULL,
    project_id uuid NOT NULL,
    name text NOT NULL,
    -- PIN's
    description text
);
CREATE INDEX ON chessboard.layout_groups (project_id);

CREATE TABLE chessboard.layouts (
    id uuid PRIMARY KEY,
    external_talent_id uuid NOT NULL,
    tenant_id uuid NOT NULL,
    sync_source text NOT NULL,
    created_by_user_id text NOT NULL,
    replica_version bigint NOT NULL,
    last_synced_at timestamptz NOT NULL,
    layout_group_id uuid NOT NULL,
    project_id uuid NOT NULL,
    name text NOT NULL,
    rooms integer,
    square numeric(17, 2),
    living_square numeric(17, 2),
    schemas jsonb NOT NULL,
    -- PIN's
    description text
);
CREATE INDEX ON chessboard.layouts (project_id);

-- Free space on each page, and no index on price or status, keep an update within its page.
CREATE TABLE chessboard.property_objects (
    id uuid PRIMARY KEY,
    external_talent_id uuid NOT NULL,
    tenant_id uuid NOT NULL,
    sync_source text NOT NULL,
    created_by_user_id text NOT NULL,
    replica_version bigint NOT NULL,
    last_synced_at timestamptz NOT NULL,
    building_id uuid NOT NULL,
    project_id uuid NOT NULL,
    layout_id uuid,
    currency_id smallint,
    number text,
    floor integer,
    section text,
    rooms integer,
    capacity integer,
    window_views text[] NOT NULL,
    total_area numeric(17, 2),
    living_area numeric(17, 2),
    talent_status text NOT NULL,
    refused_status text,
    talent_price numeric(17, 2),
    uses_local_price boolean NOT NULL,
    status text GENERATED ALWAYS AS (coalesce(pin_status, talent_status)) STORED,
    status_source text GENERATED ALWAYS AS (CASE WHEN pin_status IS NULL THEN 'TalentSync' ELSE 'Crm' END) STORED,
    price numeric(17, 2) GENERATED ALWAYS AS (CASE WHEN uses_local_price THEN local_price ELSE talent_price END) STORED,
    -- PIN's
    description text,
    pin_status text CHECK (pin_status IN ('Reserved', 'Booked', 'Sold')),
    hold_expires_at timestamptz,
    local_price numeric(17, 2) CHECK (local_price > 0 AND local_price <> 'NaN')
) WITH (fillfactor = 85);
CREATE INDEX ON chessboard.property_objects (project_id, building_id);
