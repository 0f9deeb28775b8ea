-- What keeps the columns $2 of the table $1 from getting another type: the views above them, and the policies and triggers that
-- name them. Each comes with its depth, the statement that drops it, and those that make it again as it is.
WITH RECURSIVE direct AS (
    SELECT classid, objid FROM pg_depend
    WHERE refclassid = 'pg_class'::regclass AND refobjid = $1::oid AND refobjsubid = ANY ($2::int[])
), above(oid, depth) AS (
    SELECT ev_class, 1 FROM direct JOIN pg_rewrite r ON classid = 'pg_rewrite'::regclass AND r.oid = objid AND rulename = '_RETURN'
    UNION
    SELECT r.ev_class, depth + 1 FROM above
    JOIN pg_depend d ON refclassid = 'pg_class'::regclass AND refobjid = above.oid AND classid = 'pg_rewrite'::regclass
    JOIN pg_rewrite r ON r.oid = d.objid AND rulename = '_RETURN' AND r.ev_class <> above.oid
    WHERE depth < 100
), views AS (
    SELECT c.*, depth, c.oid::regclass::text AS name, CASE relkind WHEN 'm' THEN 'MATERIALIZED VIEW' ELSE 'VIEW' END AS kind
    FROM (SELECT oid, max(depth) AS depth FROM above GROUP BY oid) deepest JOIN pg_class c USING (oid)
), triggers AS (
    SELECT g.oid, tgrelid, tgname, ARRAY[pg_get_triggerdef(g.oid),
        CASE WHEN tgenabled <> 'O' THEN format('ALTER TABLE %s %s TRIGGER %I', tgrelid::regclass,
            CASE tgenabled WHEN 'D' THEN 'DISABLE' WHEN 'R' THEN 'ENABLE REPLICA' ELSE 'ENABLE ALWAYS' END, tgname) END,
        format('COMMENT ON TRIGGER %I ON %s IS %L', tgname, tgrelid::regclass, obj_description(g.oid, 'pg_trigger'))] AS statements
    FROM pg_trigger g WHERE NOT tgisinternal AND tgparentid = 0
)
SELECT depth, name, pg_has_role(relowner, 'USAGE'), relowner::regrole::text, format('DROP %s %s', kind, name),
    format('CREATE %s %s %s AS %s %s', kind, name, 'WITH (' || array_to_string(reloptions, ', ') || ')',
        rtrim(pg_get_viewdef(v.oid), ';'), CASE relkind WHEN 'm' THEN 'WITH NO DATA' END),
    array_remove(ARRAY[format('ALTER %s %s OWNER TO %s', kind, name, relowner::regrole),
        format('COMMENT ON %s %s IS %L', kind, name, obj_description(v.oid, 'pg_class'))]
    || ARRAY(SELECT format('GRANT %s %s ON %s TO %s %s', privilege_type, columns, name,
            CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END, CASE WHEN is_grantable THEN 'WITH GRANT OPTION' END)
        FROM (SELECT '' AS columns, relacl AS acl
            UNION ALL SELECT format('(%I)', attname), attacl FROM pg_attribute WHERE attrelid = v.oid) lists, aclexplode(acl))
    || ARRAY(SELECT format('COMMENT ON COLUMN %s.%I IS %L', name, attname, col_description(v.oid, attnum))
        FROM pg_attribute WHERE attrelid = v.oid AND col_description(v.oid, attnum) IS NOT NULL)
    || ARRAY(SELECT format('ALTER VIEW %s ALTER %I SET DEFAULT %s', name, attname, pg_get_expr(adbin, adrelid))
        FROM pg_attrdef JOIN pg_attribute ON attrelid = adrelid AND attnum = adnum WHERE adrelid = v.oid)
    || ARRAY(SELECT pg_get_ruledef(oid) FROM pg_rewrite WHERE ev_class = v.oid AND rulename <> '_RETURN')
    || ARRAY(SELECT unnest(statements) FROM triggers WHERE tgrelid = v.oid)
    || ARRAY(SELECT pg_get_indexdef(indexrelid) FROM pg_index WHERE indrelid = v.oid)
    || CASE WHEN relkind = 'm' AND relispopulated THEN format('REFRESH MATERIALIZED VIEW %s', name) END, NULL)
FROM views v
UNION ALL
SELECT 1000, NULL, true, NULL, format('DROP TRIGGER %I ON %s', tgname, tgrelid::regclass), NULL, array_remove(statements, NULL)
FROM triggers WHERE oid IN (SELECT objid FROM direct WHERE classid = 'pg_trigger'::regclass)
UNION ALL
SELECT 1000, NULL, true, NULL, format('DROP POLICY %I ON %s', polname, polrelid::regclass), NULL, ARRAY[
    format('CREATE POLICY %I ON %s AS %s FOR %s TO %s %s %s', polname, polrelid::regclass,
        CASE WHEN polpermissive THEN 'PERMISSIVE' ELSE 'RESTRICTIVE' END,
        CASE polcmd WHEN 'r' THEN 'SELECT' WHEN 'a' THEN 'INSERT' WHEN 'w' THEN 'UPDATE' WHEN 'd' THEN 'DELETE' ELSE 'ALL' END,
        (SELECT string_agg(CASE role WHEN 0 THEN 'PUBLIC' ELSE role::regrole::text END, ', ') FROM unnest(polroles) role),
        'USING (' || pg_get_expr(polqual, polrelid) || ')', 'WITH CHECK (' || pg_get_expr(polwithcheck, polrelid) || ')'),
    format('COMMENT ON POLICY %I ON %s IS %L', polname, polrelid::regclass, obj_description(p.oid, 'pg_policy'))]
FROM pg_policy p WHERE p.oid IN (
    SELECT objid FROM direct WHERE classid = 'pg_policy'::regclass
    UNION SELECT objid FROM pg_depend
    WHERE classid = 'pg_policy'::regclass AND refclassid = 'pg_class'::regclass AND refobjid IN (SELECT oid FROM views))
ORDER BY 1
