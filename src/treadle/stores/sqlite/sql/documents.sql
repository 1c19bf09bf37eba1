-- Documents that are stored by themselves, under a kind and a name.

-- name: select_documents
-- The fields of `DocumentRecord`, in order.
SELECT kind, name, revision, body, due_at, owner, list_name, position FROM [documents]

-- name: all_documents
{select_documents} WHERE kind = ? ORDER BY name

-- name: documents
{select_documents} WHERE kind = ? AND name IN (SELECT value FROM jsonb_each(?)) ORDER BY name

-- name: due_documents
{select_documents} INDEXED BY [documents_due] WHERE kind = ? AND due_at <= ?
ORDER BY due_at, name LIMIT ?

-- name: listed_documents
{select_documents} INDEXED BY [documents_listed] WHERE kind = ? AND list_name = ?
ORDER BY position LIMIT ?

-- name: document_revision
SELECT (SELECT revision FROM [documents] WHERE kind = ? AND name = ?)

-- name: next_position
UPDATE [meta] SET position = position + 1 RETURNING position

-- name: save_document
INSERT INTO [documents]
VALUES (:kind, :name, :revision, :due_at, :owner, :list_name, coalesce(:position, :back), :body)
ON CONFLICT DO UPDATE SET
    revision = :revision, due_at = :due_at, owner = :owner, list_name = :list_name, body = :body,
    position = coalesce(:position, iif(list_name = :list_name, position, :back))

-- name: drop_document
DELETE FROM [documents] WHERE kind = ? AND name = ?

-- name: drop_owned_documents
-- The EXISTS skips the search for the jobs if no document has an owner.
DELETE FROM [documents] WHERE EXISTS (SELECT 1 FROM [documents] WHERE owner IS NOT NULL)
    AND owner IN (SELECT id FROM [jobs] WHERE seq IN (SELECT value FROM jsonb_each(:seqs)))
