-- The measures of each project, from scratch.
SELECT p.id,
       count(o.id),
       count(*) FILTER (WHERE o.status = 'Free'),
       count(*) FILTER (WHERE o.status = 'Reserved'),
       count(*) FILTER (WHERE o.status = 'Booked'),
       count(*) FILTER (WHERE o.status = 'Sold'),
       count(*) FILTER (WHERE o.status = 'Hidden'),
       min(o.price) FILTER (WHERE o.status = 'Free'),
       max(o.price) FILTER (WHERE o.status = 'Free'),
       min(o.total_area) FILTER (WHERE o.status = 'Free'),
       max(o.total_area) FILTER (WHERE o.status = 'Free'),
       round(sum(o.price::numeric(40, 20)) FILTER (WHERE o.status = 'Free' AND o.total_area > 0)
             / sum(o.total_area) FILTER (WHERE o.status = 'Free' AND o.total_area > 0 AND o.price IS NOT NULL), 2),
       round(count(*) FILTER (WHERE o.status = 'Sold')::numeric
             / nullif(count(*) FILTER (WHERE o.status <> 'Hidden'), 0), 4)
FROM chessboard.projects p
LEFT JOIN chessboard.property_objects o ON o.project_id = p.id
GROUP BY p.id
ORDER BY p.id
